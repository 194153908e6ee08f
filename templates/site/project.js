// The project's data, graph traversal, and the URLs of node pages.

const siteData = JSON.parse(document.getElementById("data").textContent);
const nodes = siteData.nodes; // in topological order
const nodesById = new Map(nodes.map((node) => [node.id, node]));

const STATE_LABELS = {
  current: "Current",
  stale: "Stale",
  warned: "Warned",
  failed: "Failed",
  never_built: "Never built",
  not_buildable: "Nothing to build",
};

for (const [index, node] of nodes.entries()) {
  Object.assign(node, {
    index,
    children: [],
    parents: (node.parents ?? []).map((parentIndex) => nodes[parentIndex]),
  });
  for (const field of ["columns", "tests", "tags"]) node[field] ??= [];
  for (const parent of node.parents) parent.children.push(node);
}

// Returns `startItems` and the items within `maxDepth` edges in `direction` ("parents" or "children").
function findReachable(startItems, direction, maxDepth = Infinity) {
  const reached = new Set(startItems);
  for (let frontier = [...startItems]; frontier.length && maxDepth > 0; maxDepth--) {
    frontier = frontier
      .flatMap((item) => item[direction])
      .filter((item) => !reached.has(item) && reached.add(item));
  }
  return reached;
}

const findRelatives = (item, maxDepth) =>
  new Set([...findReachable([item], "parents", maxDepth), ...findReachable([item], "children", maxDepth)]);

function buildHash(view, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  return `#${view}${String(query) ? `?${query}` : ""}`;
}

const getNodeUrl = (node, column) => buildHash("node", { id: node.id, column });
const renderStatusDot = (state) => createElement(`span.dot.${state}`, { title: STATE_LABELS[state] });
const renderNodeLink = (node) =>
  createElement("a.link", { href: getNodeUrl(node) }, renderStatusDot(node.state), node.name);
const renderStatusBadge = (node) =>
  node.state !== "not_buildable" && createElement(`span.badge.${node.state}`, STATE_LABELS[node.state]);

const formatRowChanges = ({ added, removed }) =>
  `${added.toLocaleString("en")} added, ${removed.toLocaleString("en")} removed`;

// Returns the graph items and edges for `selectedNodes`.
function buildNodeGraph(selectedNodes) {
  const items = new Map();
  const edges = [];
  for (const node of nodes.filter((node) => selectedNodes.has(node))) {
    const rowCountText = node.row_count === undefined ? "" : ` · ${formatCount(node.row_count, "row")}`;
    const rowChangesText = node.row_changes ? `: ${formatRowChanges(node.row_changes)}` : "";
    const { name, state, reason, position } = node;
    const item = {
      entity: node,
      title: name,
      subtitle: node.materialization + rowCountText + rowChangesText,
      state,
      tooltipText: reason,
      position,
    };
    items.set(node, item);
    for (const parent of node.parents.filter((parent) => selectedNodes.has(parent))) {
      edges.push({ from: items.get(parent), to: item, bends: node.bend_points?.[parent.index] });
    }
  }
  return { items: [...items.values()], edges, isFullGraph: selectedNodes.size === nodes.length };
}
