"""A saved model gives the same values anywhere, runs no code, and opens in every later release."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tables import METHODS, mixed

import gpumixgb as gm

STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.gmx"
    options = {"m": 2, "maxit": 1, "seed": 1, "device": "cpu", "bounds": {"y": (0, None)}}
    # The default would grow trees on this table only by chance.
    gm.Imputer(method="mixgb-boot", nrounds=3, **options).fit(mixed()).save(path)
    return path


@pytest.mark.parametrize(
    "options",
    [*({"method": name} for name in [*METHODS, "pmm", "norm", "naive"]), {"pmm_type": None}, {"pmm_type": 1}],
    ids=str,
)
def test_a_loaded_model_gives_the_same_values(tmp_path, device, options):
    table = mixed().rename(columns={"x": ("x", 1), "y": 7})
    short = {"maxit": 1, "nrounds": 3} if options.get("method", METHODS[0]) in METHODS else {}
    imputer = gm.Imputer(m=2, device=device, **short, **options).fit(table)
    imputer.save(tmp_path / "model")
    loaded = gm.load(tmp_path / "model", device=device)
    assert loaded.get_params() == imputer.get_params()
    pd.testing.assert_frame_equal(loaded.impute(table).long(), imputer.impute(table).long())


def test_and_in_a_new_process(saved, tmp_path):
    mixed(50).to_parquet(tmp_path / "new.parquet")
    code = "import sys, gpumixgb, pandas; _, model, rows = sys.argv\n"
    code += "print(gpumixgb.load(model).transform(pandas.read_parquet(rows)).to_csv())"
    done = subprocess.run(
        [sys.executable, "-c", code, saved, tmp_path / "new.parquet"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.strip() == gm.load(saved).transform(mixed(50)).to_csv().strip()


def test_intervals_and_periods_load_in_a_process_that_has_seen_none(tmp_path):
    table = pd.DataFrame({"band": pd.cut([1, 2, 2, 1], [0, 1, 2]), "month": pd.Period("2020-01")})
    gm.Imputer(m=1, seed=1, device="cpu").fit(table[table.band == table.band[0]]).save(tmp_path / "model")
    code = "import sys, gpumixgb, pandas; row = pandas.DataFrame({'band': [None], 'month': [None]})\n"
    code += "print(*gpumixgb.load(sys.argv[1]).transform(row).iloc[0])"
    assert (
        subprocess.check_output([sys.executable, "-c", code, tmp_path / "model"], text=True)
        == "(0, 1] 2020-01\n"
    )


@pytest.mark.gpu
@pytest.mark.parametrize(("fitted", "loaded"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_model_moves_between_devices(tmp_path, fitted, loaded):
    imputer = gm.Imputer(m=1, seed=1, device=fitted).fit(mixed(400))
    imputer.save(tmp_path / "model")
    moved = gm.load(tmp_path / "model", device=loaded).impute(mixed(200))
    assert moved.device.startswith(loaded)
    assert (moved[0] == imputer.transform(mixed(200))).to_numpy(float).mean() > 0.98


@pytest.mark.parametrize("name", ["format1", "format1-values"])
def test_the_stored_models_open_and_give_the_stored_values(name, device):
    rows = pd.read_csv(STORED / "rows.csv", parse_dates=["day"])
    done = gm.load(STORED / f"{name}.gmx", device=device).impute(rows).long()
    expected = pd.read_csv(STORED / f"{name}.csv", parse_dates=["day"])
    pd.testing.assert_frame_equal(done, expected, check_dtype=False, rtol=1e-4)


def test_the_file_holds_no_pickle(saved):
    with zipfile.ZipFile(saved) as file:
        assert {Path(name).suffix for name in file.namelist()} == {".json", ".npy", ".ubj", ".arrow"}
        for name in file.namelist():
            assert not name.endswith(".npy") or np.load(file.open(name), allow_pickle=False).dtype != object


def rewritten(saved, path, change):
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name).decode()) if name == "model.json" else old.read(name))
    return path


def test_a_newer_file_is_refused(saved, tmp_path):
    newer = rewritten(saved, tmp_path / "newer", lambda text: json.dumps(json.loads(text) | {"version": 3}))
    with pytest.raises(gm.InputError, match=r"format 3.*Upgrade"):
        gm.load(newer)


def test_a_file_builds_only_the_models_own_types(saved, tmp_path):
    with pytest.raises(gm.InputError, match="damaged"):
        gm.load(rewritten(saved, tmp_path / "other", lambda text: text.replace(':"feature"', ':"Path"')))


@given(st.floats(0, 0.999), st.booleans())
def test_damage_is_refused_or_harmless(saved, place, cut):
    data, path = bytearray(saved.read_bytes()), saved.with_name("damaged")
    data[int(place * len(data))] ^= 0xFF
    path.write_bytes(data[: int(place * len(data))] if cut else data)
    try:
        loaded = gm.load(path)
    except gm.InputError as error:
        assert "damaged" in str(error)
    else:
        pd.testing.assert_frame_equal(loaded.transform(mixed(30)), gm.load(saved).transform(mixed(30)))


def test_a_name_that_cannot_be_stored_leaves_the_old_file(tmp_path):
    (path := tmp_path / "model").write_text("old")
    with pytest.raises(gm.InputError, match="cannot hold Timestamp"):
        gm.Imputer(m=1, maxit=1).fit(mixed().rename(columns={"x": pd.Timestamp(0)})).save(path)
    assert path.read_text() == "old"
