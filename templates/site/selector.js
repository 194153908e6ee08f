// A subset of dbt's selector syntax. A space is a union, and a comma is an intersection.

class SelectorError extends Error {}

function compileWildcard(pattern) {
  const source = pattern.replace(/[.+^${}()|[\]\\]/g, "\\$&").replace(/\*+/g, ".*");
  const expression = new RegExp(`^${source.replaceAll("?", ".")}$`);
  return (text) => expression.test(text);
}

// Whether `matches` accepts a prefix of `parts`, joined by `separator`.
const matchesPrefix = (matches, parts, separator) =>
  parts.some((_, end) => matches(parts.slice(0, end + 1).join(separator)));

const SELECTOR_METHODS = {
  fqn: (node, matches) =>
    matches(node.name) ||
    (node.resource_type !== "source" && matches(node.id.split(".")[2])) ||
    matchesPrefix(matches, node.fqn, ".") ||
    matchesPrefix(matches, node.fqn.slice(1), "."),
  tag: (node, matches) => node.tags.some(matches),
  path: (node, matches) => matchesPrefix(matches, node.path.split("/"), "/"),
  file: (node, matches) => matchesPrefix(matches, node.path.split("/").at(-1).split("."), "."),
  package: (node, matches) => matches(node.package),
  source: (node, matches) =>
    node.resource_type === "source" &&
    (matchesPrefix(matches, node.name.split("."), ".") || matches(`${node.package}.${node.name}`)),
  exposure: (node, matches) => node.resource_type === "exposure" && matches(node.name),
  resource_type: (node, matches) => matches(node.resource_type),
  "config.materialized": (node, matches) => matches(node.materialization),
  status: (node, matches) => matches(node.state),
};

function evaluateCriterion(text) {
  const match = /^(@)?(?:(\d*)(\+))?(?:([\w.]+):)?([^+@]*)(?:(\+)(\d*))?$/.exec(text);
  if (!match?.[5]) throw new SelectorError(`“${text}” is not a selector`);
  const [, atOperator, parentDepth, parentOperator, methodName, value, childOperator, childDepth] = match;
  const method =
    methodName ?? (value.includes("/") ? "path" : /\.(sql|py|csv)$/.test(value) ? "file" : "fqn");
  if (!Object.hasOwn(SELECTOR_METHODS, method)) {
    throw new SelectorError(
      `The method must be one of ${Object.keys(SELECTOR_METHODS).join(", ")}, not “${method}”`,
    );
  }
  const matches = compileWildcard(value.replace(/^\.\/|\/$/g, ""));
  const matchedNodes = nodes.filter((node) => SELECTOR_METHODS[method](node, matches));
  if (atOperator) return findReachable(findReachable(matchedNodes, "children"), "parents");
  const parseDepth = (operator, digits) => (!operator ? 0 : digits ? Number(digits) : Infinity);
  return new Set([
    ...findReachable(matchedNodes, "parents", parseDepth(parentOperator, parentDepth)),
    ...findReachable(matchedNodes, "children", parseDepth(childOperator, childDepth)),
  ]);
}

function selectNodes(text) {
  const evaluateIntersection = (term) =>
    term
      .split(",")
      .map(evaluateCriterion)
      .reduce((a, b) => a.intersection(b));
  return new Set(
    text
      .split(/\s+/)
      .filter(Boolean)
      .flatMap((term) => [...evaluateIntersection(term)]),
  );
}
