// Draws the graph's canvas: the edges, and the nodes as bars when the zoom is too low for cards.

const MIN_LABEL_SPACING = 11;
const STATES_BY_SEVERITY = ["stale", "warned", "failed"];
const EDGE_BATCH_COUNT = 8; // overlapping edges darken only if they are stroked separately

function drawCanvas(graph) {
  const { canvas, viewport } = graph;
  const context = canvas.getContext("2d");
  const style = getComputedStyle(canvas);
  const colorCache = {};
  const getColor = (name) => (colorCache[name] ??= style.getPropertyValue(`--${name}`));
  canvas.width = viewport.width * devicePixelRatio;
  canvas.height = viewport.height * devicePixelRatio;
  context.scale(devicePixelRatio, devicePixelRatio);
  drawEdges(context, graph, getColor);
  if (!viewport.showsCards) drawBars(context, graph, getColor, style.fontFamily);
}

function drawEdges(context, { edges, highlightedItems, viewport, visibleItems }, getColor) {
  const isDense = edges.length > MAX_ROUTED_ITEMS;
  const isHighlighted = (edge) => highlightedItems?.has(edge.from) && highlightedItems.has(edge.to);
  const isVisible = (edge) => !isDense || visibleItems.has(edge.from) || visibleItems.has(edge.to);
  const normalEdges = edges.filter((edge) => !isHighlighted(edge) && isVisible(edge));
  context.strokeStyle = context.fillStyle = getColor("edge");
  context.lineWidth = viewport.showsCards && !isDense ? 1.25 : 1;
  context.globalAlpha = Math.min(0.8, Math.max(0.1, 90 / normalEdges.length)) * (highlightedItems ? 0.35 : 1);
  for (let batch = 0; batch < EDGE_BATCH_COUNT; batch++) {
    strokeEdges(
      context,
      normalEdges.filter((_, index) => index % EDGE_BATCH_COUNT === batch),
      viewport,
    );
  }
  context.strokeStyle = context.fillStyle = getColor("accent");
  context.lineWidth = viewport.showsCards ? 1.6 : 1;
  context.globalAlpha = 0.9;
  strokeEdges(context, edges.filter(isHighlighted), viewport);
  context.globalAlpha = 1;
}

function strokeEdges(context, edges, viewport) {
  const [lines, arrowheads] = [new Path2D(), new Path2D()];
  const arrowSize = viewport.showsCards ? 6 * viewport.zoom : 0;
  for (const { points } of edges) {
    let { right: x, centerY: y } = viewport.getBounds(points[0]);
    lines.moveTo(x, y);
    for (const point of points.slice(1)) {
      const { left, right, centerY } = viewport.getBounds(point);
      const end = point.title ? left - arrowSize : left;
      lines.bezierCurveTo((x + end) / 2, y, (x + end) / 2, centerY, end, centerY);
      [x, y] = [point.title ? end : right, centerY];
      lines.lineTo(x, y);
    }
    arrowheads.moveTo(x + arrowSize, y);
    arrowheads.lineTo(x, y - arrowSize * 0.6);
    arrowheads.lineTo(x, y + arrowSize * 0.6);
  }
  context.stroke(lines);
  if (arrowSize) context.fill(arrowheads);
}

function drawBars(context, { highlightedItems, viewport, visibleItems }, getColor, fontFamily) {
  const spacing = CARD_SPACING * viewport.zoom;
  const hasLabels = spacing >= MIN_LABEL_SPACING;
  const barHeight = Math.max(1.2, spacing * (hasLabels ? 0.86 : 0.72));
  const fontSize = Math.min(11, barHeight - 1);
  context.font = `${fontSize}px ${fontFamily}`;
  context.textBaseline = "middle";
  // One failure among thousands of nodes must be visible: draw it last, with a minimum height.
  const getSeverity = (item) => STATES_BY_SEVERITY.indexOf(item.state);
  for (const item of [...visibleItems].sort((a, b) => getSeverity(a) - getSeverity(b))) {
    const { left, right, centerY } = viewport.getBounds(item);
    const height = getSeverity(item) > 0 ? Math.max(3, barHeight) : barHeight;
    const top = centerY - height / 2;
    const isMuted = !hasLabels && !highlightedItems && item.state === "current";
    context.globalAlpha = highlightedItems && !highlightedItems.has(item) ? 0.22 : 1;
    if (hasLabels) {
      context.fillStyle = getColor(`${item.state}-soft`);
      context.fillRect(left, top, right - left, height);
      const maxCharacters = Math.floor((right - left - 8) / (fontSize * 0.54));
      // Names often share a prefix, so truncate the start.
      const text = item.title.length > maxCharacters ? `…${item.title.slice(1 - maxCharacters)}` : item.title;
      context.fillStyle = getColor("text");
      if (maxCharacters > 3) context.fillText(text, left + 6, centerY + 0.5, right - left - 8);
    }
    context.fillStyle = getColor(isMuted ? "current-muted" : item.state);
    context.fillRect(left, top, hasLabels ? 3 : right - left, height);
  }
}
