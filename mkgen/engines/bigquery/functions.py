"""The deterministic built-in functions that sqlglot does not know. BigQuery cannot list them."""

_NAMES = """array_includes bit_cast_to_int64 date_bucket datetime_bucket timestamp_bucket
    error iferror iserror nulliferror nullifzero zeroifnull json_flatten search
    generate_range_array range range_contains range_end range_intersect range_overlaps range_start
    ip_from_string ip_net_mask ip_to_string ip_trunc ipv4_from_int64 ipv4_to_int64 public_suffix
    safe_ip_from_string st_area st_asbinary st_asgeojson st_astext st_boundary st_buffer
    st_centroid st_contains st_coveredby st_covers st_difference st_disjoint st_dwithin st_equals
    st_geogfromtext st_geogfromwkb st_geohash st_intersection st_intersects st_length st_makeline
    st_makepolygon st_perimeter st_simplify st_touches st_union st_union_agg st_within"""
PURE_FUNCTIONS = frozenset(_NAMES.split())
