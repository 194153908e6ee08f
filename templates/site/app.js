// Renders the view that the URL fragment selects.

const mainElement = document.getElementById("main");
const VIEW_RENDERERS = {
  graph: renderGraphView,
  node: renderNodeView,
  run: renderRunView,
  about: renderOverview,
};

function renderOverview() {
  const testNames = new Set(nodes.flatMap((node) => node.tests.map((test) => test.name)));
  const counts = ["model", "seed", "snapshot", "function", "source", "exposure"]
    .map((resourceType) => [`${resourceType}s`, nodes.filter((node) => node.resource_type === resourceType).length])
    .concat([["tests", testNames.size]])
    .filter(([, nodeCount]) => nodeCount);
  const problemNodes = nodes.filter((node) => node.state === "failed" || node.state === "warned");
  return createElement(
    "article.page",
    renderMarkdown(siteData.overview_html) ?? createElement("h1", siteData.project),
    createElement(
      "dl.properties",
      counts.map(([label, nodeCount]) =>
        createElement("", createElement("dt", label), createElement("dd", nodeCount.toLocaleString("en"))),
      ),
    ),
    problemNodes.length > 0 &&
      renderSection(
        "Needs attention",
        problemNodes.length,
        renderTable(
          null,
          problemNodes.map((node) =>
            createElement("tr", createElement("td", renderNodeLink(node)), createElement("td", node.reason)),
          ),
        ),
      ),
  );
}

let currentPage = null;

function renderRoute() {
  const [name, query] = location.hash.slice(1).split("?");
  const view = Object.hasOwn(VIEW_RENDERERS, name) ? name : "graph";
  const parameters = Object.fromEntries(new URLSearchParams(query));
  const node = view === "node" ? nodesById.get(parameters.id) : undefined;
  const scrollTop = currentPage === (node ?? view) ? mainElement.scrollTop : 0;
  currentPage = node ?? view;
  activeGraphs.clear();
  mainElement.replaceChildren(VIEW_RENDERERS[view](parameters));
  mainElement.scrollTop = scrollTop;
  mainElement.querySelector("tr.detail")?.scrollIntoView({ block: "nearest" });
  mainElement.querySelector("tr.expanded")?.scrollIntoView({ block: "nearest" });
  for (const tab of document.querySelectorAll("[data-view]")) {
    tab.setAttribute("aria-current", tab.dataset.view === view);
  }
  highlightSidebarNode(node);
  document.title = node ? `${node.name} · ${siteData.project}` : siteData.project;
}

document.getElementById("generated-at").textContent =
  `${siteData.target} · ${formatTimestamp(siteData.generated_at)}`;
initializeSidebar();
addEventListener("hashchange", renderRoute);
renderRoute();
