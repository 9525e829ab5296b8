import numpy as np
import tensorflow as tf

from tfrl.data.rows import PackedRows


def test_every_bit_of_every_kind_of_field_comes_back(compiled):
    kinds = {
        "float32": [2, 3],
        "float64": [2],
        "int32": [],
        "int64": [],
        "uint64": [1, 3],
        "uint8": [4],
        "float16": [6],
        "uint32": [17],
    }
    random, places = np.random.default_rng(0), np.array([6, 0, 3, 9, 4])
    values = {
        name: np.frombuffer(random.bytes(5 * int(np.prod(shape)) * np.dtype(name).itemsize), name).reshape(5, *shape)
        for name, shape in kinds.items()
    }
    values["float32"] = np.where(np.eye(2, 3, dtype=bool), np.float32([np.nan, 1e-42, 0]), values["float32"])
    values |= {"flag": places > 3, "empty": np.zeros([5, 0], np.float32)}
    table = PackedRows({name: tf.TensorSpec(x.shape[1:], x.dtype) for name, x in values.items()}, 11)
    wanted = np.array([[4, 0, 2], [1, 1, 3]])

    compiled(lambda values: table.write(values, tf.constant(places)))(tf.nest.map_structure(tf.constant, values))
    read = compiled(table.read)(tf.constant(places[wanted]))
    for name, x in values.items():
        assert (read[name].shape, read[name].dtype) == (x[wanted].shape, x.dtype)
        assert read[name].numpy().tobytes() == x[wanted].tobytes()
    assert sum(x.numpy().nbytes for x in table.variables.values()) == 11 * sum(x[0].nbytes for x in values.values())
    assert len(table.variables) == 6  # One for the five that are small and of whole words.


def test_tables_of_one_size_with_other_fields_name_their_variables_apart():
    two, three, wide = tf.TensorSpec([2]), tf.TensorSpec([3]), tf.TensorSpec([1], tf.float64)
    layouts = [{"a": two, "b": three}, {"a": three, "b": two}, {"a": two, "c": three}, {"a": wide, "b": three}]
    assert len({tuple(PackedRows(spec, 7).variables) for spec in layouts}) == 4
