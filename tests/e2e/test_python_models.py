"""Python models: result types, streams, and the model's transaction."""

import textwrap

import pytest

ROW_COUNT = 300_000
READER = 'dbt.ref("numbers").to_arrow_reader(1000)'
SCHEMA = 'pyarrow.schema([("n", pyarrow.int64())])'


def write_python_model(shop, body):
    header = "import pyarrow, pyarrow.dataset\n\ndef model(dbt, connection):\n"
    shop.write_files({"models/result.py": header + textwrap.indent(textwrap.dedent(body), "    ")})


@pytest.fixture
def numbers_shop(shop):
    shop.write_model("numbers", f"select range as n from range({ROW_COUNT})")
    return shop


@pytest.mark.parametrize(
    "result",
    [
        READER,
        f"pyarrow.RecordBatchReader.from_batches({SCHEMA}, (b for b in {READER}))",
        f"(batch for batch in {READER})",
        f"pyarrow.dataset.Scanner.from_batches({READER})",
        'dbt.ref("numbers").to_arrow_table()',
        'pyarrow.dataset.dataset(dbt.ref("numbers").to_arrow_table())',
        'dbt.ref("numbers").df()',
    ],
    ids=["reader", "wrapped reader", "generator", "scanner", "table", "dataset", "pandas"],
)
def test_every_row_of_a_result_is_stored_in_order(numbers_shop, result):
    write_python_model(numbers_shop, f"return {result}")

    numbers_shop.run_make()

    assert numbers_shop.query_rows("select count(*) from result where n = rowid") == [(ROW_COUNT,)]


def test_stream_is_not_buffered_in_memory(shop):
    write_python_model(
        shop,
        """
        def generate_batches():
            for _ in range(100):
                yield pyarrow.record_batch({"n": pyarrow.repeat(1, 10_000)})
                assert pyarrow.total_allocated_bytes() < 1_000_000
        return generate_batches()
        """,
    )

    shop.run_make()

    assert shop.query_rows("select count(*) from result") == [(1_000_000,)]


def test_empty_stream_gives_an_empty_table(shop):
    write_python_model(shop, f"return pyarrow.RecordBatchReader.from_batches({SCHEMA}, [])")

    shop.run_make()

    assert shop.query_rows("select count(n) from result") == [(0,)]


@pytest.mark.parametrize("result", ["generate_batches()", "list(generate_batches())"])
def test_error_during_a_stream_reports_its_line_and_preserves_the_table(numbers_shop, result):
    write_python_model(numbers_shop, 'return connection.sql("select 7 as n")')
    numbers_shop.run_make()
    write_python_model(
        numbers_shop,
        f"""\
        reader = {READER}
        def generate_batches():
            yield next(reader)
            raise ValueError("bad batch")
        return {result}
        """,
    )

    result = numbers_shop.run_make(ok=False)

    assert "models/result.py:7: ValueError: bad batch" in result.output
    assert "open result" not in result.output
    assert numbers_shop.query_rows("from result") == [(7,)]


@pytest.mark.parametrize("declaration", ["global reader", "pass"])
def test_stream_may_stop_before_its_input_ends(numbers_shop, declaration):
    write_python_model(
        numbers_shop,
        f"""
        {declaration}
        reader = {READER}
        batches = (next(reader) for _ in range(1))
        return pyarrow.RecordBatchReader.from_batches(reader.schema, batches)
        """,
    )

    numbers_shop.run_make()

    assert numbers_shop.query_rows("select count(*) from result") == [(1000,)]


def test_incremental_model_streams_from_its_own_table(shop):
    write_python_model(
        shop,
        """
        dbt.config(materialized="incremental")
        sql = f"select max(n) + 1 as n from {dbt.this}" if dbt.is_incremental else "select 1 as n"
        return connection.sql(sql).to_arrow_reader()
        """,
    )

    shop.run_make()
    shop.run_make()

    assert shop.query_rows("from result order by n") == [(1,), (2,)]


def test_commit_in_the_model_does_not_publish_rejected_rows(shop):
    column = "{name: n, data_tests: [not_null]}"
    shop.write_files({"models/schema.yml": f"models: [{{name: result, columns: [{column}]}}]"})
    write_python_model(shop, 'connection.commit()\nreturn connection.sql("select 1 as n")')
    shop.run_make()
    write_python_model(shop, 'connection.commit()\nreturn connection.sql("select null::int as n")')

    shop.run_make(ok=False)

    assert shop.query_rows("from result") == [(1,)]


def test_table_that_the_model_writes_rebuilds_its_readers(shop):
    shop.query_rows("create table log as select 0 as n", write=True)
    shop.write_model("total", "-- depends_on: {{ ref('result') }}\nselect count(*) from log")
    write_python_model(
        shop,
        'connection.execute("insert into log values (1)")\nreturn connection.sql("select 1 as n")',
    )

    shop.run_make()
    assert shop.run_make().built_nodes == {"result", "total"}

    assert shop.query_rows("from total") == [(3,)]


def test_model_has_an_event_loop(shop):
    write_python_model(
        shop,
        """
        import asyncio
        value = asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, 5))
        return pyarrow.table({"n": [value]})
        """,
    )

    shop.run_make()

    assert shop.query_rows("from result") == [(5,)]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("submission_method='flight'", "`submission_method` must be 'local'"),
        (
            "materialized='incremental', incremental_strategy='microbatch', event_time='n',"
            " begin='2024-01-01', batch_size='year'",
            "'microbatch' is not supported for Python models",
        ),
    ],
)
def test_unsupported_config_is_an_error(shop, config, message):
    write_python_model(shop, f'dbt.config({config})\nreturn connection.sql("select 1 as n")')

    assert message in shop.run_make(ok=False).output


def test_partially_fetched_query_does_not_block_the_result(numbers_shop):
    write_python_model(
        numbers_shop,
        'return pyarrow.table({"n": connection.execute("from numbers").fetchone()})',
    )

    numbers_shop.run_make()

    assert numbers_shop.query_rows("from result") == [(0,)]
