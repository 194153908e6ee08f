// The timeline and the critical path of the last run.

const MAX_STEP_ROWS = 300;
const STEP_STATES = { success: "current", pass: "current", warn: "warned", fail: "failed", error: "failed" };

function renderRunView({ show }) {
  if (!siteData.run) {
    return createElement(
      ".page",
      createElement("h1", "Last run"),
      createElement("p.muted", renderMessage("No run is on record. A build records one.")),
    );
  }
  const { started_at: startedAt, steps } = siteData.run;
  const runSeconds = steps.reduce((end, step) => Math.max(end, step.start + step.seconds), 0.001);
  const criticalSteps = steps.filter((step) => step.critical);
  const sumSeconds = (selectedSteps) => selectedSteps.reduce((sum, step) => sum + step.seconds, 0);
  const testCount = steps.filter((step) => step.resource_type.endsWith("test")).length;
  const properties = {
    Started: formatTimestamp(startedAt),
    Took: formatDuration(runSeconds),
    "Critical path": formatDuration(sumSeconds(criticalSteps)),
    Work: formatDuration(sumSeconds(steps)),
    Ran: `${formatCount(steps.length - testCount, "node")}, ${formatCount(testCount, "test")}`,
  };
  const stepLists = {
    critical: ["Critical path", criticalSteps],
    slowest: ["Slowest", [...steps].sort((a, b) => b.seconds - a.seconds)],
    order: ["In order", steps],
  };
  const listKey = Object.hasOwn(stepLists, show) ? show : "critical";
  const listedSteps = stepLists[listKey][1];
  const options = Object.entries(stepLists).map(([key, [label]]) =>
    createElement("a", label, {
      href: buildHash("run", { show: key }),
      "aria-current": key === listKey ? "true" : undefined,
    }),
  );
  return createElement(
    "article.page",
    createElement("h1", "Last run"),
    createElement(
      "dl.properties",
      Object.entries(properties).map(([label, value]) =>
        createElement("", createElement("dt", label), createElement("dd", value)),
      ),
    ),
    renderSection(
      "Timeline",
      0,
      createElement(
        "p.muted",
        "The critical path, in blue, is the longest chain of dependent work. It is a lower bound on the run time for any number of jobs. The thin bars are tests.",
      ),
      createElement(
        ".timeline",
        assignLanes(steps).map((lane) =>
          createElement(
            ".lane",
            lane.map((step) => renderBar(step, runSeconds)),
          ),
        ),
        renderAxis(runSeconds),
      ),
    ),
    createElement(
      "section",
      createElement(
        "h2",
        "Steps",
        createElement("small", String(listedSteps.length)),
        createElement(".segmented-control.heading-action", options),
      ),
      renderTable(
        null,
        listedSteps.slice(0, MAX_STEP_ROWS).map((step) => renderStepRow(step, runSeconds)),
      ),
      listedSteps.length > MAX_STEP_ROWS && createElement("p.muted", `The first ${MAX_STEP_ROWS} are shown.`),
    ),
  );
}

// Packs `steps` into the fewest lanes. A test that runs during its model's build shares its lane.
function assignLanes(steps) {
  const lanes = [];
  const builds = new Map();
  for (const step of steps) {
    const build = builds.get(step.node);
    let lane =
      build && step.start < build.end ? build.lane : lanes.find((candidate) => candidate.end <= step.start);
    if (!lane) lanes.push((lane = { steps: [], end: 0 }));
    lane.steps.push(step);
    lane.end = Math.max(lane.end, step.start + step.seconds);
    if (!step.resource_type.endsWith("test")) builds.set(step.node, { lane, end: lane.end });
  }
  return lanes.map((lane) => lane.steps);
}

function renderBar(step, runSeconds) {
  const classNames = [
    STEP_STATES[step.status] ?? "never_built",
    step.critical && "critical",
    step.resource_type.endsWith("test") && "test",
  ];
  const element = createElement(
    `a.bar.${classNames.filter(Boolean).join(".")}`,
    {
      href: step.node === undefined ? undefined : getNodeUrl(nodes[step.node]),
      title: `${step.name}: ${step.status}, ${formatDuration(step.seconds)}`,
      tabindex: -1,
    },
    step.seconds > runSeconds / 14 && createElement("span", step.name),
  );
  element.style.left = `${(100 * step.start) / runSeconds}%`;
  element.style.width = `${(100 * step.seconds) / runSeconds}%`;
  return element;
}

const renderAxis = (runSeconds) =>
  createElement(
    ".axis",
    [0, 1, 2, 3, 4].map((tick) =>
      createElement("span", tick ? formatDuration((runSeconds * tick) / 4) : "0"),
    ),
  );

function renderStepRow(step, runSeconds) {
  const name = [renderStatusDot(STEP_STATES[step.status] ?? "never_built"), step.name];
  return createElement(
    "tr.step",
    createElement(
      "td",
      step.node === undefined ? name : createElement("a.link", { href: getNodeUrl(nodes[step.node]) }, name),
    ),
    createElement("td.seconds", formatDuration(step.seconds)),
    createElement("td.track", createElement(".lane", renderBar(step, runSeconds))),
  );
}
