import json
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

import retide

TEXTS = ["ana", "Ana Bo", " pad ", "a,b,,c", "é-ß", "x_1%", "v12.3", "a\nb", "aaa", "٣"]
# For each kind of value, its fields and constants, and then the ways to make one. N is a number, I an integer, T a text
# and B a condition. The parentheses that P stands for are left out at random, so that precedence is compared too.
LEAVES = {
    "N": ["x", "y", "i", "0", "2", "0.5", "2.25"],
    "I": ["i", "j", "0", "1", "2", "3", "(-1)", "(-2)"],
    "T": ["s", "u", "s", "u", "'a'", "'Ana'", "','", "''"],
    "B": ["b", "true", "false"],
}
SHARED = ["coalesce(K, K)", "nullif(K, K)", "case when B then K end", "case when B then K when B then K else K end"]
ORDERED = ["least(K, K)", "greatest(K, K, K)", "case I when I then K when 1 then null else K end"]
TESTS = [f"(K {sign} K)" for sign in ["=", "<>", "!=", "<", "<=", ">", ">="]]
TESTS += ["(K is null)", "(K is not null)", "(K in (K, K))", "(K not in (K, null))", "(K between K and K)"]
FORMS = {
    "N": ["P[N + N]", "P[N - N]", "P[N * I]", "(N * 0.5)", "(N % nullif(I, 0))", "(- N)", "abs(N)", "ceil(N)"]
    + ["floor(N)", "round(N)", "round(N, 1)", "round(N, -1)", "I"],
    "I": ["(I + I)", "(I - I)", "abs(I)"],
    "T": ["P[T || T]", "(T || I + I)", "lower(T)", "upper(T)", "trim(T)", "trim(T, T)", "trim(leading 'a' from T)"]
    + ["substring(T, I)", "substring(T, I, I)", "substring(T from I for I)", "split_part(T, T, I)"]
    + [r"regexp_extract(T, '\w+')", r"regexp_extract(T, '(\d+)\.(\d)', 2)", "regexp_extract(T, '(A)(x)?', 1, 'i')"],
    "B": ["P[B and B]", "P[B or B]", "P[not B]", "(T like 'a%')", "(T not like '_n%')", "(T ilike 'A_a%')"]
    + ["(T like '%!%' escape '!')", r"regexp_matches(T, '^\w+$')", r"regexp_matches(T, 'a.b|[\d\s]')"]
    + ["(T in ('ana', 'a', 'aaa'))", *(test.replace("K", kind) for test in TESTS for kind in "NT")],
}


def expression(rng, kind, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(LEAVES[kind])
    general = SHARED if kind == "B" else SHARED + ORDERED
    form = rng.choice(general).replace("K", kind) if rng.random() < 0.25 else rng.choice(FORMS[kind])
    if form.startswith("P["):
        form = form[2:-1] if kind != "B" and rng.random() < 0.5 else f"({form[2:-1]})"
    # Every other part is in quotes.
    parts = form.split("'")
    for at in range(0, len(parts), 2):
        parts[at] = "".join(expression(rng, c, depth - 1) if c in LEAVES else c for c in parts[at])
    return "'".join(parts)


def records(rng):
    def column(values, kind):
        return pa.array([None if rng.random() < 0.15 else rng.choice(values) for _ in range(40)], kind)

    numbers = [Decimal(text) for text in ["0", "1.5", "-2.5", "10", "9.25", "-0.05", "15"]]
    columns = {name: column(numbers, pa.decimal128(20, 2)) for name in "xy"}
    columns |= {name: column(range(-4, 6), pa.int32()) for name in "ij"}
    columns |= {name: column(TEXTS, pa.string()) for name in "su"}
    return pa.table(columns | {"b": column([True, False], pa.bool_()), "t": range(40)})


@pytest.mark.parametrize("kind", "NTB")
def test_random_expressions_give_what_duckdb_does(kind, tmp_path):
    rng = random.Random(kind)
    frame = records(rng)
    database = duckdb.connect()
    database.register("frame", frame)
    database.execute("create table records as from frame")
    for name in ("in.csv", "in.json"):
        database.execute(f"copy records to '{tmp_path / name}'")
    for _ in range(200):
        text = expression(rng, kind, 3)
        expected = [value for (value,) in database.execute(f"select {text} from records order by t").fetchall()]
        # DuckDB rounds integers as floats.
        expected = [round(Decimal(value), 9) if isinstance(value, float) else value for value in expected]
        # The mark tells an empty text from a null.
        field = {"N": f"({text}) + 0", "T": f"'=' || ({text})", "B": f"not not ({text})"}[kind]
        read = {"N": Decimal, "T": lambda key: key[1:], "B": json.loads}[kind]
        for data in (frame, tmp_path / "in.csv", tmp_path / "in.json"):
            rows = retide.window(data, time="t", tumbling=1, key="v", field={"v": field}).to_arrow().sort_by("start")
            assert [read(key) if key else None for key in rows["v"].to_pylist()] == expected, (text, data)


def test_quotients_are_those_of_duckdb_to_its_precision():
    frame = records(random.Random(0))
    expected = duckdb.execute("select x / nullif(y, 0) / 3 from frame order by t").fetchall()
    rows = retide.window(frame, time="t", tumbling=1, key="v", field="v=x / y / 3").to_arrow().sort_by("start")
    values = [float(key) if key else None for key in rows["v"].to_pylist()]
    assert values == [None if value is None else pytest.approx(value, rel=1e-14) for (value,) in expected]


def test_a_computed_field_does_not_take_the_type_of_the_column_that_it_hides():
    frame = pa.table({"t": [1, 2], "k": [1, 1], "v": [1, 2]})
    result = retide.window(frame, time="t", tumbling=10, key="k", agg="sum:v", field={"k": "'k' || k", "v": "v / 4"})
    assert result.to_arrow().to_pylist() == [{"k": "k1", "start": 0, "end": 10, "sum_v": Decimal("0.75")}]


def test_a_column_of_timestamps_is_compared_as_times():
    noon = datetime(2026, 3, 4, 12, tzinfo=UTC)
    frame = pa.table({"ts": [noon + timedelta(hours=hours) for hours in range(4)]})
    result = retide.window(frame, time="ts", tumbling="1d", timezone="Europe/Paris", filter="ts >= '2026-03-04 15:00'")
    assert result.to_arrow()["count"].to_pylist() == [2]


def test_a_table_takes_the_same_options():
    options = {"id": ["source", "id"], "field": ["v=a + b"], "filter": "a > 0", "agg": "sum:v"}
    table = retide.Table.create("t", store="memory:", time="t", tumbling=10, **options)
    table.post([{"source": source, "id": 1, "t": 1, "a": a, "b": 10} for source, a in [("x", 1), ("y", 2), ("x", 0)]])
    assert table.rows().to_arrow()["sum_v"].to_pylist() == [12]


@pytest.mark.parametrize(
    "options, words",
    [({"filter": "a >"}, 'filter "a >": at its end'), ({"field": {"a=": "1"}}, "mapping"), ({"id": [1]}, "list")],
)
def test_a_mistake_names_the_option(options, words):
    with pytest.raises(retide.Error, match=words):
        retide.window([], time="t", tumbling=1, **options)
