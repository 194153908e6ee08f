// The lineage of one column, upstream and downstream.

const MAX_LISTED_COLUMNS = 40;
let columnsByKey = null;

// Sets `parents` and `children` on every column. Only the first call has an effect.
function linkColumns() {
  if (columnsByKey) return;
  columnsByKey = new Map();
  const registerColumn = (key, column, node, owner) => {
    Object.assign(column, { node, owner, parents: [], children: [], order: columnsByKey.size });
    columnsByKey.set(key, column);
    return column;
  };
  for (const node of nodes) {
    for (const column of node.columns) {
      // An owner is a node's index, or the name of a relation outside the project.
      const parents = (column.sources ?? []).map(([owner, name]) => {
        const key = JSON.stringify([owner, name.toLowerCase()]);
        return (
          columnsByKey.get(key) ?? registerColumn(key, { name }, nodes[owner], nodes[owner]?.name ?? owner)
        );
      });
      registerColumn(JSON.stringify([node.index, column.name.toLowerCase()]), column, node, node.name);
      column.parents = parents;
      for (const parent of parents) parent.children.push(column);
    }
  }
}

function renderColumnLink(column) {
  const text = [createElement("span.muted", `${column.owner}.`), column.name];
  return column.node
    ? createElement("a.column", { href: getNodeUrl(column.node, column.name) }, text)
    : createElement("span.column", text);
}

function renderColumnSources(column) {
  const placeholder =
    column.is_computed && !column.parents.length && createElement("span.muted", "computed from no column");
  return [
    column.parents.map(renderColumnLink),
    column.lineage_error
      ? createElement("span.warning", "Unresolved: ", renderMessage(column.lineage_error))
      : placeholder,
  ];
}

function buildColumnGraph(startColumn) {
  const columns = [...findRelatives(startColumn)].sort((a, b) => a.order - b.order);
  const items = new Map(
    columns.map((column) => [
      column,
      {
        entity: column,
        title: (column.is_computed ? "ƒ " : "") + column.name,
        subtitle: column.owner,
        state: column.lineage_error ? "never_built" : (column.node?.state ?? "not_buildable"),
        tooltipText: column.lineage_error,
        position: column.node?.position ?? [0, 0],
      },
    ]),
  );
  const edges = columns.flatMap((column) =>
    column.parents
      .filter((other) => items.has(other))
      .map((other) => ({ from: items.get(other), to: items.get(column) })),
  );
  return { items: [...items.values()], edges, isFullGraph: false };
}

function renderColumnLineage(column) {
  const graph = createGraph({
    isEmbedded: true,
    onSelect: (other) => other?.node && (location.hash = getNodeUrl(other.node, other.name)),
  });
  graph.setData(buildColumnGraph(column), column);
  const [upstreamColumns, downstreamColumns] = ["parents", "children"].map((direction) => [
    ...findReachable([column], direction),
  ]);
  const renderColumnList = (title, [, ...columns]) =>
    createElement(
      `.${title.toLowerCase()}`,
      createElement("h3", title, createElement("small", String(columns.length))),
      columns.slice(0, MAX_LISTED_COLUMNS).map(renderColumnLink),
      columns.length > MAX_LISTED_COLUMNS &&
        createElement("span.muted", `and ${columns.length - MAX_LISTED_COLUMNS} more`),
    );
  const incompleteNodes = new Set(
    downstreamColumns
      .flatMap((other) => other.node.children)
      .filter((node) => node.lineage_error || node.columns.some((other) => other.lineage_error)),
  );
  const unresolvedColumns = upstreamColumns.filter((other) => other.lineage_error);
  return createElement(
    ".lineage",
    graph.element,
    createElement(
      ".lineage-lists",
      renderColumnList("Upstream", upstreamColumns),
      renderColumnList("Downstream", downstreamColumns),
    ),
    unresolvedColumns.length > 0 &&
      createElement(
        "p.warning",
        "The lineage could not be traced upstream of: ",
        unresolvedColumns.map(renderColumnLink),
      ),
    incompleteNodes.size > 0 &&
      createElement(
        "p.warning",
        "These nodes have incomplete lineage and may also use this column: ",
        [...incompleteNodes].map(renderNodeLink),
      ),
  );
}
