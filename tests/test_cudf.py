"""cuDF in gives cuDF out, and the table stays on the GPU."""

import json
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tables import assert_completes, mixed, quick

import gpumixgb as gm
from gpumixgb.device import Device

pytestmark = pytest.mark.cudf

ROWS, LARGE = 36, 400_000
STAMPS = [1_700_000_000, 1_700_000_001, 1_700_000_002]
# Three values, their Arrow type, and the dtype that cuDF is then to convert them to.
COLUMNS = {
    "float64": ([-0.0, 0.1, 1e30], pa.float64(), None),
    "float32": ([-0.0, 0.1, 7], pa.float32(), None),
    "int8": ([-128, 0, 127], pa.int8(), None),
    "int64": ([2**62, 2**62 + 1, 2**62 + 2], pa.int64(), None),
    "uint64": ([2**64 - 3, 2**64 - 2, 2**64 - 1], pa.uint64(), None),
    "bool": ([False, True, True], pa.bool_(), None),
    "string": (["", "00123", "é"], pa.string(), None),
    "category": ([5, 70, 900], pa.int64(), pd.CategoricalDtype([900, 1, 5, 70])),
    "ordered": (["lo", "mid", "hi"], pa.string(), pd.CategoricalDtype(["lo", "mid", "hi"], ordered=True)),
    "datetime": (STAMPS, pa.timestamp("s"), None),
    "zoned": (STAMPS, pa.timestamp("ns", "Europe/Paris"), None),
    "timedelta": ([-1, 0, 5], pa.duration("ms"), None),
    "decimal": ([Decimal("0.10"), Decimal("0.20"), Decimal("9.99")], pa.decimal128(5, 2), None),
    "nullable integer": ([1, 2, 3], pa.int64(), "Int64"),
    "nullable float": ([0.5, 1.5, 2.5], pa.float64(), "Float64"),
    "nullable bool": ([False, True, True], pa.bool_(), "boolean"),
    "arrow-backed": ([1, 2, 3], pa.int64(), pd.ArrowDtype(pa.int64())),
}


@pytest.fixture(scope="module")
def cudf():
    return pytest.importorskip("cudf")


def cells(series):
    return list(map(repr, series.to_arrow().to_pylist()))


def assert_same_cells(frame, expected):
    """A cuDF frame has the names and the values of a pandas one."""
    assert list(frame.columns) == list(expected.columns)
    assert [frame[name].to_arrow().to_pylist() for name in frame] == [
        pa.array(expected[name], from_pandas=True).to_pylist() for name in expected
    ]


def typed_table(cudf, name):
    values, kind, dtype = COLUMNS[name]
    column = cudf.Series(pa.array([values[row % 3] if row % 5 else None for row in range(ROWS)], kind))
    return cudf.DataFrame({"x": np.arange(ROWS) % 3, "v": column if dtype is None else column.astype(dtype)})


@pytest.mark.parametrize("name", ["nullable integer", "nullable bool", "arrow-backed"])
def test_nullable_columns_are_filled_in_the_mode_compatible_with_pandas(cudf, name):
    table = typed_table(cudf, name)
    expected = cells(quick(table, "cuda")[0]["v"])
    with cudf.option_context("mode.pandas_compatible", True):
        assert cells(quick(table, "cuda")[0]["v"]) == expected


def test_temporaries_come_from_a_pool_and_cudf_keeps_its_allocator(cudf):
    cupy = Device(0).xp
    allocator = cupy.cuda.get_allocator()
    with Device(0).current():
        assert cupy.cuda.get_allocator() == cupy.get_default_memory_pool().malloc
    assert cupy.cuda.get_allocator() is allocator


@pytest.mark.parametrize("name", COLUMNS)
def test_every_dtype_is_filled_from_its_own_values_and_kept(cudf, name):
    table = typed_table(cudf, name)
    before = cells(table["v"])
    for options in {}, {"categorical": "v"}:
        imp = quick(table, "cuda", **options)
        done, long, donors = imp[0], imp.long(), imp.donors("v").get()
        assert type(done) is type(long) is cudf.DataFrame
        assert done["v"].dtype == long["v"].dtype == table["v"].dtype
        assert (donors % 5 > 0).all()
        assert ((donors == np.arange(ROWS)) == (np.arange(ROWS) % 5 > 0)).all()
        assert cells(done["v"]) == [before[row] for row in donors[0]]
        assert cells(long["v"]) == [before[row] for row in donors.ravel()]
    assert cells(table["v"]) == before


@pytest.mark.parametrize("options", [{}, {"pmm_type": None}, {"categorical": "count"}], ids=str)
def test_cudf_gets_what_pandas_gets(cudf, device, options):
    host = mixed()
    imp, expected = quick(cudf.from_pandas(host), device, **options), quick(host, device, **options)
    assert_same_cells(imp[1], expected[1])
    assert_same_cells(imp.long(), expected.long())


@pytest.mark.parametrize("options", [{}, {"categorical": "v"}], ids=str)
def test_nan_and_null_are_both_gaps(cudf, options):
    column = cudf.Series(pa.array([1.0, 2.0, None, 2.0, float("nan"), 1.0] * 6), nan_as_null=False)
    imp = quick(cudf.DataFrame({"x": np.arange(ROWS), "v": column}), "cuda", **options)
    assert imp.filled == {"v": 12}
    assert set(imp[0]["v"].to_arrow().to_pylist()) == {1.0, 2.0}


@pytest.mark.parametrize(
    ("names", "index"),
    [
        (pd.Index(["a b", "é"], name="names"), pd.Index([7, 7, 3] * 12, name="twice")),
        (pd.Index([1, 0]), pd.RangeIndex(72, 0, -2)),
        (
            pd.MultiIndex.from_tuples([("a", "x"), ("a", "y")], names=["top", "low"]),
            pd.MultiIndex.from_product([["q", "p"], range(18)], names=["g", "t"]),
        ),
    ],
)
def test_names_and_index_are_kept(cudf, names, index):
    table = cudf.from_pandas(mixed(ROWS)[["x", "y"]].set_axis(names, axis=1).set_axis(index))
    before = table.to_pandas()
    imp = quick(table, "cuda")
    assert_completes(imp[0].to_pandas(), before)
    assert imp.long().to_pandas().columns[2:].tolist() == names.tolist()
    pd.testing.assert_frame_equal(table.to_pandas(), before)


def test_later_edits_to_the_table_or_a_result_change_no_result(cudf):
    table = cudf.from_pandas(mixed()[["x", "y"]])
    imp = quick(table, "cuda")
    expected = imp[0].to_pandas()
    for frame in table, imp[0]:
        frame["x"].values[:] = 0
        frame.index.name = "edited"
    pd.testing.assert_frame_equal(imp[0].to_pandas(), expected)


def test_ids_lists_and_empty_columns_pass_through(cudf):
    table = cudf.from_pandas(mixed(ROWS)[["x", "y"]])
    table["id"] = [f"p{row}" for row in range(ROWS)]
    table["list"] = cudf.Series(pa.array([[row] for row in range(ROWS)]))
    table["empty"] = cudf.Series(pa.array([None] * ROWS, pa.float64()))
    with pytest.warns(gm.PassedThroughWarning, match="'id'.*'list'.*'empty'"):
        imp = quick(table, "cuda")
    for name in "id", "list", "empty":
        assert cells(imp[0][name]) * 2 == cells(imp.long()[name]) == cells(table[name]) * 2


def test_the_long_form_reads_back_and_pools_alike(cudf):
    imp = quick(cudf.from_pandas(mixed()), "cuda")
    back = gm.Imputations.from_long(imp.long())
    pd.testing.assert_frame_equal(back[1].to_pandas(), imp[1].to_pandas())
    formula = "y ~ x + group + flag"
    pd.testing.assert_frame_equal(back.pool(formula).table, imp.pool(formula).table)


def study_table():
    """With groups, and three columns to compute: one of floats, one of integers and an empty one."""
    table = mixed()
    return table.assign(
        side=np.where(table.x > 0, "right", "left"),
        square=table.y * table.y,
        double=2 * table["count"],
        empty=np.nan,
    )


STUDIES = [
    {"where": {"y": "x > 0", "count": "side == 'left'"}},
    {"by": "side"},
    {"derived": {"square": "y * y", "double": "2 * count", "empty": "x + y"}},
    {"derived": {"double": "count / 3"}},
    {"delta": {"y": 0.5, "count": 2}, "bounds": {"y": (-1, 1)}},
]


@pytest.mark.filterwarnings("ignore::gpumixgb.PassedThroughWarning")
@pytest.mark.parametrize("options", STUDIES, ids=str)
def test_study_options_give_cudf_what_they_give_pandas(cudf, device, options):
    host = study_table()
    imp, expected = quick(cudf.from_pandas(host), device, **options), quick(host, device, **options)
    assert imp.filled == expected.filled
    assert_same_cells(imp.long(), expected.long())
    assert_same_cells(imp.iterate(1)[1], expected.iterate(1)[1])


def test_where_and_cluster_take_cudf_objects(cudf, device):
    host = mixed()
    table, expected = cudf.from_pandas(host), quick(host, device, where={"y": host.x > 0})
    mask = table["x"] > 0
    for where in (
        {"y": mask},
        {"y": mask.to_cupy()},
        {"y": mask.astype("category")},
        cudf.DataFrame({"y": mask}),
    ):
        assert_same_cells(quick(table, device, where=where).long(), expected.long())
    imp = quick(table, device)
    pd.testing.assert_frame_equal(
        imp.pool("y ~ x", cluster=cudf.Series(np.arange(len(host)) // 4)).table,
        imp.pool("y ~ x", cluster=np.arange(len(host)) // 4).table,
    )


def imputer(device="cuda", **options):
    return gm.Imputer(m=2, maxit=1, nrounds=3, seed=1, device=device, **options)


@pytest.mark.parametrize("name", COLUMNS)
def test_new_rows_of_every_dtype_get_fitted_values_and_keep_their_type(cudf, name):
    table = typed_table(cudf, name)
    for options in {}, {"categorical": "v"}:
        fitted = imputer(**options).fit(table)
        for new in table, table.iloc[:2]:
            done, before = fitted.transform(new), cells(new["v"])
            assert type(done) is cudf.DataFrame
            assert done["v"].dtype == table["v"].dtype
            assert set(cells(done["v"])) <= set(cells(table["v"])) - {"None"}
            assert all(old in (own, "None") for old, own in zip(before, cells(done["v"]), strict=True))


@pytest.mark.filterwarnings("ignore::gpumixgb.PassedThroughWarning")
@pytest.mark.parametrize("options", [{}, {"pmm_type": None}, *STUDIES], ids=str)
def test_an_imputer_gives_cudf_what_it_gives_pandas(cudf, device, tmp_path, options):
    host = study_table()
    new = host.iloc[40:, ::-1]
    expected = imputer(device, **options).fit(host)
    imputer(device, **options).fit(cudf.from_pandas(host)).save(tmp_path / "model.gmx")
    fitted = gm.load(tmp_path / "model.gmx", device)
    assert_same_cells(fitted.impute(cudf.from_pandas(new)).long(), expected.impute(new).long())
    assert_same_cells(fitted.transform(cudf.from_pandas(new)), expected.transform(new))


def test_an_ordered_column_that_gains_levels_stays_ordered(cudf):
    table = typed_table(cudf, "ordered")
    few = pd.DataFrame({"x": [0, 1], "v": pd.Categorical(["lo", None], ordered=True)})
    assert imputer().fit(table).transform(cudf.from_pandas(few))["v"].dtype == table["v"].dtype


@pytest.fixture(scope="module")
def large(cudf):
    table = cudf.from_pandas(mixed(LARGE))
    table["when"] = table["count"].astype("int64").astype("datetime64[s]")
    table["level"] = (table["count"] % 3).astype("int64").astype("category")
    whole_job(table)  # Imports and kernel compilation are not to be measured.
    return table


def whole_job(table):
    imp = quick(table, "cuda", maxit=2)
    return imp[0], imp.long(), imp.pool("y ~ x + group")


def test_no_copy_to_the_host_is_as_large_as_a_column(large, tmp_path):
    torch = pytest.importorskip("torch")

    def copies(work):
        """The bytes of each copy from the GPU to the host, by any library of this process."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            work(large)
            torch.cuda.synchronize()
        profile.export_chrome_trace(str(tmp_path / "trace.json"))
        events = json.loads((tmp_path / "trace.json").read_text(errors="replace"))["traceEvents"]
        return [event["args"]["bytes"] for event in events if event.get("name", "").startswith("Memcpy DtoH")]

    torch.cuda.init()
    assert max(copies(lambda table: table["x"].to_arrow())) >= 8 * LARGE, "a deliberate copy must show"
    sizes = copies(whole_job)
    print(f"{len(sizes)} copies to the host: {sum(sizes):,} bytes in all, {max(sizes):,} at most")
    assert max(sizes) < LARGE / 4
    assert sum(sizes) < 8 * LARGE


def test_the_host_never_holds_as_much_as_a_column(large):
    def peak(work):
        """The most bytes that Python and NumPy hold at once, plus all that Arrow allocates."""
        arrow = pa.default_memory_pool().total_bytes_allocated()
        tracemalloc.start()
        try:
            work(large)
            return (
                tracemalloc.get_traced_memory()[1] + pa.default_memory_pool().total_bytes_allocated() - arrow
            )
        finally:
            tracemalloc.stop()

    assert peak(lambda table: table["x"].to_cupy().get()) >= 8 * LARGE, "a deliberate copy must show"
    assert peak(whole_job) < 4 * LARGE
