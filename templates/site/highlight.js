// Regex-based syntax highlighting for SQL, Jinja and Python.

const KEYWORDS = new Set(
  `select from where with as join left right inner outer full cross on using group by order having
  union all distinct case when then else end and or not in is null like ilike between over partition
  limit cast exists true false asc desc qualify window filter exclude except interval recursive
  lateral values def return import if elif for`.split(/\s+/),
);
const TOKEN_PATTERN =
  /(--.*|\/\*[^]*?\*\/|\{#[^]*?#\})|(\{\{[^]*?\}\}|\{%[^]*?%\})|('[^']*')|(\b\d[\d.]*)|"[^"\n]*"|\w+/g;
const TOKEN_KINDS = ["comment", "jinja", "string", "number"];
const MAX_HIGHLIGHTED_LENGTH = 100_000;

function renderCodeBlock(text) {
  const code = createElement("code");
  let offset = 0;
  for (const match of text.slice(0, MAX_HIGHLIGHTED_LENGTH).matchAll(TOKEN_PATTERN)) {
    const resourceType = TOKEN_KINDS[match.slice(1).findIndex(Boolean)];
    if (!resourceType && !KEYWORDS.has(match[0].toLowerCase())) continue;
    code.append(text.slice(offset, match.index), createElement(`span.${resourceType ?? "keyword"}`, match[0]));
    offset = match.index + match[0].length;
  }
  code.append(text.slice(offset));
  return createElement("pre.code", { tabindex: 0 }, code);
}
