"""The display text, for `why` and the site, of how a table is brought up to date."""

from mkgen.state.refresh_record import RefreshRecord


def describe_refresh(refresh: RefreshRecord, rebuild_reason: str = "") -> str:
    """`rebuild_reason` is a clause that rules out a refresh in the next build only."""
    if rebuild_reason:
        return f"in full in the next build, because {rebuild_reason}"
    if not refresh.definition:
        if refresh.retry_row_count:
            duration = f"in full until it has {refresh.retry_row_count:,} rows"
            return f"{duration}, because of {refresh.fallback_reason}"
        return f"always in full, because of {refresh.fallback_reason}"
    key = f"by the key ({', '.join(refresh.key)})" if refresh.key else "with no key"
    clauses = [f"incremental, {key}"]
    for label, obstacle in refresh.obstacles.items():
        clauses.append(f"a change of {label} forces a full rebuild, because of {obstacle}")
    if refresh.fallback_reason:
        clauses.append(f"the last build was in full, because of {refresh.fallback_reason}")
    return "; ".join(clauses)
