// Creates elements, and formats numbers and times. Strings are always inserted as text nodes.

// `createElement("a.name", {href}, "text", child)`. Children that are null, false or "" are omitted.
function createElement(selector, ...contents) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  for (const content of contents.flat(3)) {
    if (content instanceof Node || (typeof content === "string" && content)) element.append(content);
    else if (content && typeof content === "object") setAttributes(element, content);
  }
  return element;
}

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
}

// The only use of innerHTML. `html` is a description that mkgen has rendered and sanitized.
function renderMarkdown(html) {
  if (!html) return null;
  const element = createElement(".prose");
  element.innerHTML = html;
  return element;
}

const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

const formatTimestamp = (seconds) =>
  new Date(seconds * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

function formatDuration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${Number(seconds.toPrecision(3))} s`;
  return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
}
