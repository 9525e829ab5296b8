import gin
import pytest

from tfrl.training import config, experiment, shipped


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("DqnAgent.gama = 0.9", "DqnAgent has no parameter 'gama'; the nearest name is 'gamma'"),
        ("DQNAgent.gamma = 0.9", "nothing is called 'DQNAgent'; the nearest name is 'DqnAgent'"),
        ("Run.environment = @Cartpole", "nothing is called 'Cartpole'; the nearest name is 'CartPole'"),
        ("Adam.learning_rat = 1", "Adam has no parameter 'learning_rat'; the nearest name is 'learning_rate'"),
        ("PixelEncoder.layernorm = 1", "PixelEncoder has no parameter 'layernorm'; the nearest name is 'layer_norm'"),
        (
            "a/PolynomialDecay.decay_step = 1",
            "PolynomialDecay has no parameter 'decay_step'; the nearest name is 'decay_steps'",
        ),
        ("Trainer.mode = eager", "'eager' is not a value: text needs quotes, and a class needs @"),
        ("import no_such_module", "No module named 'no_such_module'"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(tmp_path, line, cause):
    path = tmp_path / "mine.gin"
    path.write_text(f"include 'qrdqn_cartpole.gin'\n\n{line}\n")
    with pytest.raises(ValueError) as error:
        config.parse([path])
    assert str(error.value) == f"{path}, line 3: {cause}"


@pytest.mark.parametrize(
    ("binding", "cause"),
    [("Run.steps = (1,", "never closed"), ("Run.steps = %N", "%N has no value"), ("gamma", "'gamma'")],
)
def test_a_malformed_binding_is_named(binding, cause):
    with pytest.raises(ValueError, match=cause):
        config.parse([], [binding])


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "mine.gin"
    path.write_text("Run.steps = 7  # ε\nRun.seed = 3", encoding="utf-8-sig", newline="\r\n")
    assert experiment.configure([path]) == experiment.Run(steps=7, seed=3)


def test_later_files_bindings_and_flags_win(tmp_path):
    (tmp_path / "more.gin").write_text("Run.steps = 7\nRun.seed = 1\nRun.threads = 2")
    run = experiment.configure(
        ["qrdqn_cartpole.gin", tmp_path / "more.gin"], ["Run.seed = 2", "Run.steps = 8"], steps=9
    )
    assert (run.steps, run.seed, run.threads) == (9, 2, 2)


@pytest.mark.parametrize("name", shipped.descriptions())
def test_the_operative_config_builds_the_same_run(name, tmp_path):
    experiment.configure([name]).build(tmp_path)
    (tmp_path / "config.gin").write_text(text := gin.operative_config_str())
    experiment.configure([tmp_path / "config.gin"]).build(tmp_path)
    assert gin.operative_config_str() == text
    assert config.values(text).items() >= config.values(shipped.find(name).read_text()).items()
