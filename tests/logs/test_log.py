import gzip

import gymnasium
import minari
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from minari.data_collector import EpisodeBuffer

from tfrl import Log
from tfrl.data import FixedReplayBuffer, to_n_step_transition
from tfrl.environments import CartPole, Pendulum
from tfrl.specs import trajectory_spec

CLEAN = """\
when,price,city,offer,click,p
2024-01-31,1.5,Oslo,b,1,0.5
2024-02-01,-20.25,NA,a,0,0.25
2024-01-13,3,Oslo,007,0,1
"""
COLUMNS = {"observation": ["price", "city"], "action": "offer", "reward": "click", "propensity": "p", "time": "when"}


def read(tmp_path, text, **options):
    (path := tmp_path / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Log(path, **COLUMNS | options)


def assert_is_the_clean_log(log):
    assert log.observation.tolist() == [[3, 1], [1.5, 1], [-20.25, 0]]
    assert (log.schema.columns[1].vocabulary, log.schema.actions) == (["NA", "Oslo"], ["007", "a", "b"])
    assert (log.action.tolist(), log.reward.tolist(), log.propensity.tolist()) == ([0, 2, 1], [0, 1, 0], [1, 0.5, 0.25])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        "Offers, January\n\n" + CLEAN.replace("\n", "\n\n,,,,,\n"),
        CLEAN.replace("price,city", "PRICE,City"),
        CLEAN.replace(",1,0.5", ",TRUE,0.5").replace(",0,", ",false,"),
        CLEAN.replace("2024-01-31", "31/01/2024")
        .replace("2024-02-01", "01/02/2024")
        .replace("2024-01-13", "13/01/2024"),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, text):
    assert_is_the_clean_log(read(tmp_path, text))


@pytest.mark.parametrize("kind", ["frame", "dict", "parquet", "npz", "gz"])
def test_every_source_gives_the_same_log_in_any_stretches(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("tfrl.logs.cells._ROWS", 2)
    (packed := tmp_path / "log.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    frame = pd.read_csv(packed, keep_default_na=False, parse_dates=["when"]).astype({"city": "category"})
    arrays = {name: np.array(frame[name].tolist()) for name in frame if name != "when"} | {"when": frame["when"].values}
    frame.to_parquet(tmp_path / "log.parquet")
    np.savez(tmp_path / "log.npz", **arrays)
    assert_is_the_clean_log(
        Log({"frame": frame, "dict": arrays, "gz": packed}.get(kind, tmp_path / f"log.{kind}"), **COLUMNS)
    )


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (CLEAN.replace("0.25\n", "0\n"), {}, "row 2, column 'p': '0.0' is not a propensity"),
        (CLEAN.replace("-20.25", "2O.5"), {}, "row 2, column 'price': '2O.5' is not a finite number"),
        (CLEAN.replace("-20.25", ""), {}, "row 2, column 'price': an empty cell"),
        (CLEAN.replace("-20.25", '"1,250"'), {}, "row 2, .* a decimal comma or a thousands mark"),
        (
            CLEAN.replace(",1.5", ",$1.5").replace("-20", "-$20").replace(",3,", ",$3,"),
            {},
            r"row 1, .*'\$1.5' is not a",
        ),
        (CLEAN.replace(",", ";").replace("1.5", "1.500").replace("-20.25", "950"), {}, "1.500 may have a thousands"),
        (CLEAN.replace("1.5", "NA").replace("-20.25", "NA"), {}, "row 1, column 'price': 'NA' is not a finite"),
        (CLEAN.replace("3,Oslo", "3,OSLO"), {}, "row 3, column 'city': 'OSLO' is also spelt 'Oslo'"),
        (CLEAN.replace(",a,", ",,"), {}, "row 2, column 'offer': an empty cell is no action"),
        (CLEAN.replace("0.25\n", "0.25,9\n"), {}, "do not fit its header"),
        (
            CLEAN.replace("2024-01-31", "02/01/2024")
            .replace("2024-02-01", "01/02/2024")
            .replace("2024-01-13", "03/01/2024"),
            {},
            "day or month",
        ),
        (CLEAN.replace("city", "Price"), {"observation": "PRICE"}, "more than one column"),
        (CLEAN.encode("utf-16"), {}, "not UTF-8"),
        (CLEAN.partition("\n")[0], {}, "no rows"),
        ("", {}, "empty"),
        (CLEAN, {"reward": "clicks"}, "no column 'clicks'; the columns are when, price"),
        (CLEAN, {"observation": "c*"}, "'click' is not known before acting"),
        (CLEAN, {"actions": ["a", "b"]}, "row 3, .* is not among the actions"),
        (CLEAN, {"episode": "city"}, "does not say why its episodes end"),
        (CLEAN, {"holdout": 1}, "leaves none"),
    ],
)
def test_bad_input_is_named(tmp_path, text, options, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, text, **options)


@pytest.mark.parametrize("cell", [np.asarray, list, np.ndarray.tolist], ids=["array", "NumPy's list", "list"])
def test_arrays_in_a_csv_s_cells_are_numbers(tmp_path, cell):
    random = np.random.default_rng(0)
    seen, done = np.float32(random.normal(size=(5, 30))), np.float32(random.normal(size=(5, 2)))
    frame = pd.DataFrame({"observation": map(cell, seen), "action": map(cell, done), "reward": list("tfftt")})
    frame.to_csv(tmp_path / "log.csv")
    log = Log(tmp_path / "log.csv")
    np.testing.assert_allclose(np.c_[log.observation, log.action], np.c_[seen, done], atol=1e-7)
    assert log.reward.tolist() == [1, 0, 0, 1, 1]


@pytest.mark.parametrize(
    "cell",
    [
        "[True, False]",
        "[ True False]",
        "[np.True_, np.False_]",
        "(1, 0)",
        "{1,0}",
        "[[1.e+00]\n [0.e+00]]",
        "Array([1., 0.], dtype=float32)",
        "tensor([1., 0.])",
    ],
)
def test_an_array_may_be_spelt_in_other_ways(cell):
    assert Log({"observation": [cell], "action": [0], "reward": [0]}).observation.tolist() == [[1, 0]]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([f"{1000.5 + row:,}" for row in range(200)], "row 1, .* thousands mark"),
        ([f"{10**6 + row % 3:,}" for row in range(200)], "row 1, .* thousands mark"),
        ([str(row / 7) if row % 4 == 0 else r"\N" for row in range(200)], "row 2, .* is not a finite number"),
        (pd.date_range("2024-01-01", periods=200, freq="min"), "200 different values in 200 rows"),
        ([f"({row}.5)" for row in range(200)], "200 different values"),
        (["[1, 2]", "[3]"], "row 2, .* is not 2 numbers"),
        (["[1 2 3]", "[1 ... 9]"], "row 2, .* was cut short"),
        (["", "[1, 2]"], "row 1, .* is not an array"),
    ],
)
def test_what_is_no_category_does_not_become_one(tmp_path, cells, cause):
    pd.DataFrame({"observation": cells, "action": 0, "reward": 0}).to_csv(tmp_path / "log.csv")
    with pytest.raises(ValueError, match=cause):
        Log(tmp_path / "log.csv")
    column = Log(tmp_path / "log.csv", categorical="observation").schema.columns[0]
    assert len(column.vocabulary) == len(set(cells))


def test_the_scales_of_a_long_log_come_from_every_row():
    step = np.arange(400_000) % 2  # Every other row would show a constant.
    columns = {"spent": 4000 * step, "fixed": np.full(400_000, 0.1), "late": 2**23 + step}
    schema = Log(columns | {"action": step, "reward": step}, list(columns)).schema
    np.testing.assert_allclose([schema.mean, schema.deviation], [[2000, 0.1, 2**23 + 0.5], [2000, 1, 0.5]])


def test_actions_that_are_whole_only_at_first_are_continuous(monkeypatch):
    monkeypatch.setattr("tfrl.logs.cells._ROWS", 2)
    actions = [3, -1, 3, 0, 0.5, 2, 1]
    assert Log({"observation": actions, "action": actions, "reward": actions}).action.tolist() == actions


def test_intervals_are_categories_and_listed_prices_are_discrete():
    rows = {"observation": ["(0, 10]", "[10, 20)", "[20-30]"], "action": [9.99, 5, 9.99], "reward": [0, 1, 0]}
    log = Log(rows, actions=[5, 7.5, 9.99])
    assert (log.schema.actions, log.action.tolist()) == (["5.0", "7.5", "9.99"], [2, 0, 2])
    assert log.schema.columns[0].vocabulary == rows["observation"]
    assert Log(rows | {"action": ["9,99", "5", "7,5"]}, actions=[5, 7.5, 9.99]).action.tolist() == [2, 0, 1]
    assert Log(rows | {"action": [20, 10, 20]}, actions=[10.0, 20.0]).schema.actions == [10, 20]


@pytest.mark.parametrize("labels", [["no", "yes", "no"], ["10%", "5%", "none"]])
def test_actions_keep_their_spelling_and_yes_and_no_are_numbers_only_alone(labels):
    columns = {"sure": ["yes", "no", "no"], "vague": ["yes", "no", "maybe"]}
    schema = Log(columns | {"action": labels, "reward": [0, 1, 0]}, list(columns)).schema
    assert schema.actions == sorted(set(labels))
    assert [column.vocabulary for column in schema.columns] == [None, ["maybe", "no", "yes"]]


def test_with_a_run_s_schema_columns_go_by_name_ids_by_value_and_new_text_is_reported():
    rows = {"action": [0, 1], "reward": [0, 1], "x": [5, 6]}
    first = Log(rows | {"shop": ["1", "2"]}, ["x", "shop"], categorical="shop")
    with pytest.warns(UserWarning, match="in 1 rows, 'shop' has a value that the run never saw"):
        second = Log(rows | {"shop": ["2.0", "3.0"]}, ["shop", "x"], schema=first.schema)
    assert second.observation.tolist() == [[5, 1], [6, -1]]
    assert second.schema.digest != first.schema.digest


def test_long_ids_in_a_parquet_column_with_gaps_stay_apart(tmp_path):
    ids = pd.array([2**60, 2**60 + 1, None], "Int64")
    pd.DataFrame({"id": ids, "action": 0, "reward": 0}).to_parquet(tmp_path / "log.parquet")
    assert len(Log(tmp_path / "log.parquet", "id", categorical="id").schema.columns[0].vocabulary) == 3


def transitions(log):
    """Each usable (observation, reward, discount, next observation), for logs of one number a row."""
    replay = FixedReplayBuffer(log.trajectory(), trajectory_spec(log.time_step_spec(), log.action_spec()))
    batch = to_n_step_transition(replay.windows(tf.range(log.learned_rows, dtype=tf.int64), 2), 1.0)
    rows = np.c_[batch.observation, batch.reward, batch.discount, batch.next_observation * batch.discount[:, None]]
    return rows[batch.weight > 0].tolist()


# Episode a shows 1, 2, 3 and is cut short. Episode b shows 4, 5 and terminates.
EPISODES = {"observation": [1, 2, 3, 4, 5], "action": [0, 1, 0, 1, 0], "reward": [10, 20, 30, 40, 50]}
EPISODES |= {
    "id": list("aaabb"),
    "first": [1, 0, 0, 1, 0],
    "fell": [0, 0, 0, 0, 1],
    "late": [0, 0, 1, 0, 0],
    "done": [0, 0, 1, 0, 1],
}
EXPECTED = [[1, 10, 1, 2], [2, 20, 1, 3], [4, 40, 1, 5], [5, 50, 0, 0]]


@pytest.mark.parametrize(
    "marks",
    [
        {"terminal": "fell", "timeout": "late"},
        {"episode": "id", "terminal": "fell"},
        {"episode": "id", "timeout": "late"},
        {"episode": "id", "time_limit": 3},
        {"episode_start": "first", "time_limit": 3},
        {"terminal": "done", "time_limit": 3},
    ],
    ids=str,
)
def test_no_transition_is_invented_where_the_final_observation_is_missing(marks):
    assert transitions(Log(EPISODES, **marks)) == EXPECTED


def test_mixed_episodes_are_put_in_order_and_the_last_are_held_out():
    frame = pd.DataFrame(EPISODES).assign(t=[0, 2, 4, 1, 3]).iloc[[4, 2, 0, 3, 1]]
    marks = {"episode": "id", "time": "t"}
    assert transitions(Log(frame, **marks, time_limit=3)) == EXPECTED
    assert transitions(Log(frame, **marks, time_limit="none", holdout=0.5)) == [*EXPECTED[:2], [3, 30, 0, 0]]
    with pytest.raises(ValueError, match="3 steps, which is above the time_limit of 2"):
        Log(frame, **marks, time_limit=2)


def test_without_episode_ids_times_may_move_whole_episodes_and_may_not_mix_them():
    marks = {"terminal": "fell", "timeout": "late", "time": "t"}
    assert transitions(Log(EPISODES | {"t": [9, 9, 9, 8, 8]}, **marks)) == EXPECTED[2:] + EXPECTED[:2]
    with pytest.raises(ValueError, match="would mix episodes"):
        Log(EPISODES | {"t": [0, 1, 2, 0, 1]}, **marks)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_data_set_keeps_its_final_observations_and_its_spaces(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episodes = [
        EpisodeBuffer(
            None, None, None, np.float32(seen)[:, None], np.array([0, 1]), [1.0, 2.0], [False, ends], [False, not ends]
        )
        for seen, ends in (([1, 2, 3], False), ([4, 5, 6], True))
    ]
    spaces = {"observation_space": gymnasium.spaces.Box(0, 9, (1,)), "action_space": gymnasium.spaces.Discrete(4)}
    minari.create_dataset_from_buffers("tiny/test-v0", episodes, **spaces)
    log = Log("minari:tiny/test-v0")
    assert transitions(log) == [[1, 1, 1, 2], [2, 2, 1, 3], [4, 1, 1, 5], [5, 2, 0, 0]]
    assert log.schema.actions == [0, 1, 2, 3]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_data_set_s_discrete_observation_is_a_category(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episode = EpisodeBuffer(None, None, None, np.array([0, 7, 2]), np.array([0, 1]), [1.0, 2.0], [0, 1], [0, 0])
    spaces = {"observation_space": gymnasium.spaces.Discrete(9), "action_space": gymnasium.spaces.Discrete(2)}
    minari.create_dataset_from_buffers("states/test-v0", [episode], **spaces)
    schema = Log("minari:states/test-v0").schema
    assert schema.raw_observation_spec().dtype == "int64"
    assert schema.encode(schema.stored(np.array([7, 0]))).numpy().tolist() == [[0, 0, 1], [1, 0, 0]]


def test_an_environment_gives_its_actions_and_must_fit():
    rows = {"observation": np.ones((2, 3)), "action": [1, -1], "reward": [0, 1]}
    assert Log(rows).schema.actions == [-1, 1]
    assert Log(rows, like=Pendulum()).action_spec() == Pendulum().action_spec()
    with pytest.raises(ValueError, match="observation has 3 values"):
        Log(rows | {"action": [0, 1]}, like=CartPole())


def test_an_agent_sees_standard_scores_and_one_hot_text_and_the_export_s_values_store_the_same(tmp_path):
    log = read(tmp_path, CLEAN)
    price = log.observation[:, 0]
    np.testing.assert_allclose(
        log.schema.encode(log.observation), np.c_[(price - price.mean()) / price.std(), [0, 0, 1], [1, 1, 0]], 1e-6
    )
    stored = np.float32([[2, 1], [3, -1]])
    np.testing.assert_equal(log.schema.stored(log.schema.raw(stored)).numpy(), stored)
    assert log.schema.encode(stored)[1, 1:].numpy().tolist() == [0, 0]


def test_a_thousands_mark_is_found_far_down_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr("tfrl.logs.cells._ROWS", 700)
    text = "when;price;city;offer;click;p\n" + "".join(f"{n};950;Oslo;{'ab'[n % 2]};0;1\n" for n in range(1500))
    with pytest.raises(ValueError, match=r"'price': 1\.200 may have a thousands"):
        read(tmp_path, text + "1500;1.200;Oslo;a;0;1\n")
    assert read(tmp_path, text + "1500;1.250;Oslo;a;0;1\n1501;1.5;Oslo;a;0;1\n").observation[-2, 0] == 1.25


def episodes(**columns):
    """Twelve of three steps. The odd ones are cut short."""
    step, episode = np.tile(np.arange(3), 12), np.repeat(np.arange(12), 3)
    marks = {"id": episode, "step": step, "done": step == 2, "cut": (step == 2) & (episode % 2 == 1)}
    return pd.DataFrame({"observation": step, "action": step % 2, "reward": 1.0} | marks | columns)


def test_a_done_column_beside_a_timeout_column_covers_both_ends():
    assert Log(episodes(), terminal="done", timeout="cut").steps.discount[2::3].tolist() == [0, 1] * 6
    both_once = episodes(done=np.arange(36) == 5)
    assert Log(both_once, terminal="done", timeout="cut").steps.discount[5::6].tolist() == [0] + [1] * 5


def test_episodes_that_are_backwards_or_there_twice_are_refused():
    options = {"episode": "id", "terminal": "done"}
    with pytest.raises(ValueError, match="end on their first row"):
        Log(episodes()[::-1], **options)
    with pytest.raises(ValueError, match="recur within an episode"):
        Log(pd.concat([episodes()] * 2), time="step", **options)
    assert Log(episodes()[::-1], time="step", **options).observation[:, 0].tolist() == [0, 1, 2] * 12
    mixed = episodes(day=0).sort_values("step")  # All of an episode's rows may have one time.
    assert Log(mixed, time="day", **options).observation[:, 0].tolist() == [0, 1, 2] * 12
