"""The shipped experiments, one gin file each. Installed as `tfrl.configs`."""
