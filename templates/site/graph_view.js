// The project graph and its filters. The filters are stored in the URL, so that a view can be shared.

const DEPTH_OPTIONS = [
  ["1", "1 step"],
  ["2", "2 steps"],
  ["all", "All"],
];

function filterNodes({ select, exclude, focus, depth }) {
  const selectedNodes = select?.trim() ? selectNodes(select) : new Set(nodes);
  const excludedNodes = selectNodes(exclude ?? "");
  const focusNode = nodesById.get(focus);
  const relatives = focusNode && findRelatives(focusNode, depth === "all" ? Infinity : Number(depth) || 1);
  return [...selectedNodes].filter((node) => !excludedNodes.has(node) && (!relatives || relatives.has(node)));
}

function renderGraphView(filters) {
  const [legend, notice, panel] = [
    createElement(".legend"),
    createElement(".notice", { role: "status" }),
    createElement(".panel"),
  ];
  const graph = createGraph({ onSelect, onOpen: (node) => (location.hash = getNodeUrl(node)) });

  function onSelect(node) {
    graph.selectEntity(node ?? nodesById.get(filters.focus), Boolean(node));
    panel.replaceChildren(...(node ? renderNodeSummary(node) : []));
  }

  function updateFilters(changes) {
    Object.assign(filters, changes);
    history.replaceState(null, "", buildHash("graph", filters));
    refreshGraph();
  }

  function refreshGraph() {
    let selectedNodes;
    try {
      selectedNodes = filterNodes(filters);
    } catch (error) {
      if (!(error instanceof SelectorError)) throw error;
      notice.textContent = error.message;
      return;
    }
    const visibleNodes = selectedNodes.filter((node) => !filters.state || node.state === filters.state);
    notice.textContent = visibleNodes.length ? "" : "Nothing matches.";
    legend.replaceChildren(
      ...renderStateFilters(selectedNodes, filters, updateFilters),
      createElement(
        "span.total",
        `${visibleNodes.length.toLocaleString("en")} of ${formatCount(nodes.length, "node")}`,
      ),
    );
    panel.replaceChildren();
    graph.setData(buildNodeGraph(new Set(visibleNodes)), nodesById.get(filters.focus));
  }

  const renderFilterField = (name, label, placeholder) =>
    createElement(
      `label.field.${name}`,
      createElement("span", label),
      createElement("input", {
        id: name,
        value: filters[name],
        placeholder,
        spellcheck: "false",
        autocomplete: "off",
        oninput: (event) => updateFilters({ [name]: event.target.value }),
      }),
    );
  refreshGraph();
  return createElement(
    ".explorer",
    createElement(
      ".toolbar",
      renderFilterField("select", "select", "+name   tag:daily   path:models/marts   stg_*+"),
      renderFilterField("exclude", "exclude", ""),
      renderFocusControls(filters),
    ),
    legend,
    createElement(".graph-container", graph.element, notice, panel),
  );
}

function renderStateFilters(selectedNodes, filters, updateFilters) {
  return Object.entries(STATE_LABELS).flatMap(([state, label]) => {
    const nodeCount = selectedNodes.filter((node) => node.state === state).length;
    const isPressed = filters.state === state;
    if (!nodeCount && !isPressed) return [];
    const onclick = () => updateFilters({ state: isPressed ? "" : state });
    return createElement(
      "button.chip",
      { "aria-pressed": isPressed, onclick },
      renderStatusDot(state),
      label,
      createElement("b", nodeCount.toLocaleString("en")),
    );
  });
}

function renderFocusControls(filters) {
  const focusNode = nodesById.get(filters.focus);
  const renderOption = ([depth, label]) =>
    createElement("a", label, {
      href: buildHash("graph", { focus: focusNode.id, depth }),
      "aria-current": depth === (filters.depth ?? "1") ? "true" : undefined,
    });
  return (
    focusNode &&
    createElement(
      ".focus",
      renderNodeLink(focusNode),
      createElement(".segmented-control", DEPTH_OPTIONS.map(renderOption)),
      createElement("a.button", "Whole graph", { href: "#graph" }),
    )
  );
}

function renderNodeSummary(node) {
  return [
    createElement("h2", node.name),
    createElement("p.button-row", renderStatusBadge(node), createElement("span.muted", node.materialization)),
    node.reason && createElement("p", renderMessage(node.reason)),
    renderMarkdown(node.html),
    createElement(
      "p.button-row",
      createElement("a.button.primary", "Open", { href: getNodeUrl(node) }),
      createElement("a.button", "Focus", { href: buildHash("graph", { focus: node.id }) }),
    ),
  ].filter(Boolean);
}

// Renders the backtick-delimited parts of `text` as code.
const renderMessage = (text) =>
  text.split("`").map((part, index) => (index % 2 ? createElement("code", part) : part));
