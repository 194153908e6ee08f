"""`mkgen verify` on each engine."""


def test_verify_counts_rows_and_tolerates_float_noise(shop):
    rows = "(values (1, 'a', 0.5), (2, null, 1.5), (2, 'b', 2.5)) as t(id, name, x)"
    total = "sum(cast(x as double precision))"
    shop.write_model("items", f"select *, timestamp '2024-01-02 03:04:05' as at_time from {rows}")
    shop.write_model("totals", f"select id, {total} as x from {rows} group by id")
    shop.write_model("arrays", f"select array[{total}] as x from {rows} group by id")
    shop.run_make()
    assert "3 equal" in shop.run_command("mkgen verify").output

    shop.execute_sql(
        "update @.items set name = '' where name is null",
        "update @.totals set x = x + 1e-12 * id + id - 1",
        "update @.arrays set x = array[x[1] + 1e-12]",
    )
    result = shop.run_command("mkgen verify", ok=False)

    output = result.output.lower()
    assert result.exit_code == 1
    assert "items differs: 1 missing row and 1 extra row (in name)" in output
    assert "totals differs: 1 missing row and 1 extra row (in x)" in output
    # Snowflake's arrays have no element type, so they are compared exactly.
    rows = "2 missing rows and 2 extra rows (in x); " * (shop.output["type"] == "snowflake")
    assert f"arrays differs: {rows}it was modified outside its build" in output
