// The page of one model, seed, snapshot, source or exposure.

const TEST_STATUS_DISPLAY = {
  pass: ["current", "Passed"],
  warn: ["warned", "Warned"],
  fail: ["failed", "Failed"],
  error: ["failed", "Could not run"],
  skipped: ["never_built", "Skipped"],
  not_run: ["never_built", "Not run yet"],
};

const renderSection = (title, itemCount, ...content) =>
  createElement(
    "section",
    createElement("h2", title, itemCount > 0 && createElement("small", String(itemCount))),
    content,
  );

function renderNodeView({ id, column }) {
  const node = nodesById.get(id);
  if (!node)
    return createElement(
      ".page",
      createElement("h1", "Not found"),
      createElement("p.muted", "The project has no such node."),
    );
  linkColumns();
  return createElement(
    "article.page",
    createElement("p.path", node.path),
    createElement(
      ".heading",
      createElement("h1", node.name),
      renderStatusBadge(node),
      createElement("span.tag", node.materialization),
      node.tags.map((tag) =>
        createElement("a.tag", `#${tag}`, { href: buildHash("graph", { select: `tag:${tag}` }) }),
      ),
    ),
    node.reason &&
      createElement(
        `p.reason.${node.state}`,
        createElement("b", `${STATE_LABELS[node.state]}: `),
        renderMessage(node.reason),
      ),
    renderMarkdown(node.html),
    renderMarkdown(node.source_html),
    renderProperties(node),
    node.refresh && createElement("p.refresh", createElement("b", "Refresh: "), renderMessage(node.refresh)),
    renderNeighbors(node),
    !["exposure", "function"].includes(node.resource_type) && renderColumnsSection(node, column),
    node.tests.length > 0 &&
      renderSection("Tests", node.tests.length, renderTable(null, node.tests.map(renderTestRow))),
    node.code && renderCodeSection(node),
  );
}

function renderProperties(node) {
  const properties = Object.entries({
    Rows: node.row_count?.toLocaleString("en") ?? (node.materialization === "view" ? "None stored: a view" : ""),
    "Last refresh": node.row_changes && formatRowChanges(node.row_changes),
    "Last built": node.built_at && formatTimestamp(node.built_at),
    "Build time": node.seconds && formatDuration(node.seconds),
    ...node.properties,
  }).filter(([, value]) => value);
  const renderValue = (value) =>
    /^https?:\/\//.test(value) ? createElement("a", value, { href: value }) : value;
  return (
    properties.length > 0 &&
    createElement(
      "dl.properties",
      properties.map(([label, value]) =>
        createElement("", createElement("dt", label), createElement("dd", renderValue(value))),
      ),
    )
  );
}

function renderNeighbors(node) {
  if (!node.parents.length && !node.children.length) return null;
  const graph = createGraph({
    isEmbedded: true,
    onSelect: (neighbor) => neighbor && (location.hash = getNodeUrl(neighbor)),
  });
  graph.setData(buildNodeGraph(findRelatives(node, 1)), node);
  const focusUrl = buildHash("graph", { focus: node.id, depth: "all" });
  return createElement(
    "section",
    createElement(
      "h2",
      "Neighbors",
      createElement("a.heading-action", "All upstream and downstream", { href: focusUrl }),
    ),
    graph.element,
  );
}

const renderTable = (headers, rows) =>
  createElement(
    ".table-container",
    createElement(
      "table",
      headers &&
        createElement(
          "thead",
          createElement(
            "tr",
            headers.map((title) => createElement("th", title)),
          ),
        ),
      createElement("tbody", rows),
    ),
  );

function renderColumnsSection(node, expandedColumnName) {
  const hasLineage = Boolean(node.code);
  const headers = ["Column", "Description", hasLineage && "Comes from", "Tests"].filter(Boolean);
  const rows = node.columns.flatMap((column) => {
    const isExpanded = column.name.toLowerCase() === expandedColumnName?.toLowerCase();
    const tests = node.tests.filter((test) => test.column === column.name.toLowerCase());
    const linkAttributes = {
      href: getNodeUrl(node, isExpanded ? "" : column.name),
      "aria-expanded": isExpanded,
      title: "Show its lineage",
    };
    return [
      createElement(
        isExpanded ? "tr.expanded" : "tr",
        createElement(
          "td",
          createElement("a.name", column.name, linkAttributes),
          createElement("span.type", column.type),
        ),
        createElement("td", renderMarkdown(column.html)),
        hasLineage && createElement("td", renderColumnSources(column)),
        createElement(
          "td.test-statuses",
          tests.map((test) =>
            createElement(`span.dot.${TEST_STATUS_DISPLAY[test.status][0]}`, {
              title: `${test.title}: ${TEST_STATUS_DISPLAY[test.status][1]}`,
            }),
          ),
        ),
      ),
      isExpanded &&
        createElement(
          "tr.detail",
          createElement("td", { colspan: headers.length }, renderColumnLineage(column)),
        ),
    ];
  });
  return renderSection(
    "Columns",
    node.columns.length,
    node.lineage_error && createElement("p.warning", "Lineage is incomplete: ", renderMessage(node.lineage_error), "."),
    rows.length
      ? renderTable(headers, rows)
      : createElement("p.muted", "The columns are unknown until the node is built."),
    node.missing_columns &&
      createElement("p.warning", `Documented columns that do not exist: ${node.missing_columns.join(", ")}.`),
  );
}

function renderTestRow(test) {
  const [state, label] = TEST_STATUS_DISPLAY[test.status];
  const notes = [
    test.failure_count && formatCount(test.failure_count, "failing row"),
    test.is_outdated && "due to run again",
  ];
  return createElement(
    "tr",
    createElement("td.result", createElement(`span.badge.${state}`, label)),
    createElement(
      "td",
      test.title,
      test.title !== test.name && createElement("span.type", test.name),
      renderMarkdown(test.html),
    ),
    createElement("td.muted", notes.filter(Boolean).join(", ")),
  );
}

function renderCodeSection(node) {
  const container = createElement("");
  const renderers = {
    Source: () => renderCodeBlock(node.code),
    Compiled: () =>
      node.sql ? renderCodeBlock(node.sql) : createElement("p.warning", `Not shown: ${node.redaction_reason}.`),
  };
  const buttons = Object.keys(renderers).map((name) =>
    createElement("button", name, { onclick: () => selectTab(name) }),
  );
  function selectTab(name) {
    for (const button of buttons) button.setAttribute("aria-pressed", button.textContent === name);
    container.replaceChildren(renderers[name]());
  }
  selectTab("Source");
  return createElement(
    "section",
    createElement(
      "h2",
      "Code",
      node.language === "sql" && createElement(".segmented-control.heading-action", buttons),
    ),
    container,
  );
}
