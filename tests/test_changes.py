import tensorflow as tf

from tfrl.changes import KEPT, ChangeLog


def test_an_arm_is_named_only_if_it_alone_changed():
    log = ChangeLog()
    log.record(3, 5, tf.constant([False, True, False]))
    log.record(7, 9, tf.constant([True, True, False]))
    assert log.read() == [{"step": 3, "noticed_at": 5, "arm": 1}, {"step": 7, "noticed_at": 9, "arm": None}]


def test_the_latest_are_kept_in_order():
    log = ChangeLog()

    @tf.function(jit_compile=True)
    def fill():
        for step in tf.range(KEPT + 5):
            log.record(step, step)

    fill()
    assert [change["step"] for change in log.read()] == list(range(5, KEPT + 5))
