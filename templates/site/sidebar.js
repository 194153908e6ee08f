// The list of nodes grouped by directory, and the search results that replace it.

const MAX_SEARCH_RESULTS = 100;
const MAX_EXPANDED_NODES = 80;
const nodeList = document.getElementById("node-list");
const searchInput = document.getElementById("search");

function getGroupName(node) {
  if (node.resource_type === "source" || node.resource_type === "exposure") return `${node.resource_type}s`;
  const directory = node.path.split("/").slice(0, -1).join("/");
  return node.package === siteData.project ? directory : `${node.package} (package)`;
}

const compareByName = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });

// The groups are sorted by resource type, then by their mean layer in the graph.
function renderGroups() {
  const groups = Map.groupBy(nodes, getGroupName);
  const resourceTypes = ["source", "seed", "snapshot", "function", "model", "exposure"];
  const getMeanLayer = (members) => members.reduce((sum, node) => sum + node.position[0], 0) / members.length;
  return [...groups]
    .sort(
      ([, a], [, b]) =>
        resourceTypes.indexOf(a[0].resource_type) - resourceTypes.indexOf(b[0].resource_type) || getMeanLayer(a) - getMeanLayer(b),
    )
    .map(([name, members]) =>
      createElement(
        "details",
        { open: nodes.length <= MAX_EXPANDED_NODES ? "" : undefined },
        createElement("summary", name, createElement("small", String(members.length))),
        members.sort(compareByName).map(renderNodeLink),
      ),
    );
}

const getSearchText = (html) => (html ?? "").replace(/<[^>]*>/g, "").toLowerCase();

// Returns a search result, or false. A lower `rank` is a better match.
function matchNode(node, terms) {
  const containsAllTerms = (text) => terms.every((term) => text.includes(term));
  const name = node.name.toLowerCase();
  if (containsAllTerms(name)) return { node, rank: name === terms[0] ? 0 : 1 };
  const column =
    node.columns.find((candidate) => candidate.name.toLowerCase() === terms[0]) ??
    node.columns.find((candidate) =>
      containsAllTerms(`${name}.${candidate.name.toLowerCase()} ${getSearchText(candidate.html)}`),
    );
  if (column) return { node, rank: 2, column: column.name, matchedField: `column ${column.name}` };
  if (containsAllTerms(node.tags.join(" ").toLowerCase())) return { node, rank: 3, matchedField: "tag" };
  if (containsAllTerms(getSearchText(node.html))) return { node, rank: 4, matchedField: "description" };
  return containsAllTerms((node.code ?? "").toLowerCase()) && { node, rank: 5, matchedField: "code" };
}

function renderSearchResults(terms) {
  const results = nodes.map((node) => matchNode(node, terms)).filter(Boolean);
  results.sort((a, b) => a.rank - b.rank || compareByName(a.node, b.node));
  const links = results
    .slice(0, MAX_SEARCH_RESULTS)
    .map(({ node, column, matchedField }) =>
      createElement(
        "a.link",
        { href: getNodeUrl(node, column) },
        renderStatusDot(node.state),
        node.name,
        matchedField && createElement("small", matchedField),
      ),
    );
  const truncationNote = results.length > MAX_SEARCH_RESULTS ? `, the first ${MAX_SEARCH_RESULTS} shown` : "";
  return [createElement("p.muted", formatCount(results.length, "result") + truncationNote), ...links];
}

function highlightSidebarNode(node) {
  nodeList.querySelector("[aria-current]")?.removeAttribute("aria-current");
  const link =
    node && [...nodeList.querySelectorAll("a")].find((a) => a.getAttribute("href") === getNodeUrl(node));
  link?.setAttribute("aria-current", "page");
  link?.closest("details")?.setAttribute("open", "");
  link?.scrollIntoView({ block: "nearest" });
}

function initializeSidebar() {
  const groups = renderGroups();
  nodeList.replaceChildren(...groups);
  searchInput.addEventListener("input", () => {
    const terms = searchInput.value.toLowerCase().split(/\s+/).filter(Boolean);
    nodeList.replaceChildren(...(terms.length ? renderSearchResults(terms) : groups));
  });
  searchInput.addEventListener("keydown", (event) => {
    if (event.key === "Enter") nodeList.querySelector("a")?.click();
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
    event.preventDefault();
    searchInput.select();
  });
}
