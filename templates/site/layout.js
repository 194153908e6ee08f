// Converts the precomputed layers and order to coordinates, removing the gaps that a filter
// leaves. Sets `x`, `y` and `width` on each item, and `points` on each edge.

const CARD_HEIGHT = 46;
const CARD_SPACING = 60;
const BEND_SPACING = 12;
const COLUMN_GAP = 56;
const MAX_ROUTED_ITEMS = 400; // in a larger graph, edges have no bend points
const SPARSE_SPACING_FACTOR = 1.6; // applies if no column has more than MAX_SPARSE_ROWS items
const MAX_SPARSE_ROWS = 7;

function computeLayout({ items, edges, isFullGraph }) {
  for (const item of items) {
    Object.assign(item, { column: item.position[0], y: item.position[1], spacing: CARD_SPACING });
    Object.assign(item, { parents: [], children: [], left: [], right: [] });
  }
  for (const { from, to } of edges) {
    from.children.push(to);
    to.parents.push(from);
  }
  if (!isFullGraph) compactLayers(items);
  const columns = [];
  const addPoint = (point) => (columns[point.column] ??= []).push(point);
  items.forEach(addPoint);
  for (const edge of edges) routeEdge(edge, isFullGraph, items.length <= MAX_ROUTED_ITEMS).forEach(addPoint);
  const nonEmptyColumns = columns.filter(Boolean);
  if (
    isFullGraph &&
    nonEmptyColumns.every((column) => column.filter((point) => point.title).length <= MAX_SPARSE_ROWS)
  ) {
    for (const point of nonEmptyColumns.flat()) point.spacing *= SPARSE_SPACING_FACTOR;
  }
  assignVerticalPositions(nonEmptyColumns, !isFullGraph);
  return assignHorizontalPositions(nonEmptyColumns);
}

// `items` must be in topological order.
function compactLayers(items) {
  for (const item of items) item.column = Math.max(0, ...item.parents.map((parent) => parent.column + 1));
  for (const item of [...items].reverse()) {
    if (item.children.length > item.parents.length) {
      item.column = Math.min(...item.children.map((child) => child.column - 1));
    }
  }
  const isolatedItems = items.filter((item) => !item.parents.length && !item.children.length);
  const columnCount = Math.ceil(Math.sqrt(isolatedItems.length / 6));
  isolatedItems.forEach((item, index) => (item.column = index % columnCount));
}

function routeEdge(edge, isFullGraph, hasBends) {
  const { from, to } = edge;
  const span = to.column - from.column;
  const bends = Array.from({ length: hasBends ? span - 1 : 0 }, (_, index) => ({
    column: from.column + index + 1,
    y: (isFullGraph ? edge.bends?.[index] : undefined) ?? from.y + ((to.y - from.y) * (index + 1)) / span,
    spacing: BEND_SPACING,
    left: [],
    right: [],
  }));
  edge.points = [from, ...bends, to];
  edge.points.slice(1).forEach((point, index) => {
    point.left.push(edge.points[index]);
    edge.points[index].right.push(point);
  });
  return bends;
}

// Moves each point toward the mean `y` of its neighbors, in sweeps of alternating direction.
function assignVerticalPositions(columns, canReorder) {
  for (const column of columns) {
    column.sort((a, b) => a.y - b.y).forEach((point) => (point.targetY = 0));
    resolveOverlaps(column);
  }
  const sweeps = ["left", "right", "left", "right", "left", "both", "both", "both", "both"];
  for (const [sweepIndex, direction] of sweeps.entries()) {
    for (const column of sweepIndex % 2 ? [...columns].reverse() : columns) {
      for (const point of column) {
        const neighbors = direction === "both" ? [...point.left, ...point.right] : point[direction];
        point.targetY = neighbors.length
          ? neighbors.reduce((sum, neighbor) => sum + neighbor.y, 0) / neighbors.length
          : point.y;
      }
      if (canReorder && direction !== "both") column.sort((a, b) => a.targetY - b.targetY);
      resolveOverlaps(column);
    }
  }
}

// Sets each `y` as close to `targetY` as possible while preserving order and spacing. Points that
// would overlap move as one block (the pool-adjacent-violators algorithm).
function resolveOverlaps(column) {
  const blocks = [];
  let totalHeight = 0;
  for (const point of column) {
    point.offset = totalHeight + point.spacing / 2;
    totalHeight += point.spacing;
    const block = { size: 1, sum: point.targetY - point.offset };
    while (blocks.length && blocks.at(-1).sum / blocks.at(-1).size > block.sum / block.size) {
      const previousBlock = blocks.pop();
      block.size += previousBlock.size;
      block.sum += previousBlock.sum;
    }
    blocks.push(block);
  }
  const shifts = blocks.flatMap(({ size, sum }) => Array(size).fill(sum / size));
  column.forEach((point, index) => (point.y = shifts[index] + point.offset));
}

const measuringContext = document.createElement("canvas").getContext("2d");

function assignHorizontalPositions(columns) {
  const { fontFamily } = getComputedStyle(document.body);
  const getMaxTextWidth = (column, field, font) => {
    measuringContext.font = `${font} ${fontFamily}`;
    return Math.max(...column.map((point) => measuringContext.measureText(point[field] ?? "").width)) + 28;
  };
  const top = Math.min(...columns.map((column) => column[0].y)) - CARD_HEIGHT / 2;
  let left = 0;
  for (const column of columns) {
    const width = Math.min(
      320,
      Math.max(
        110,
        getMaxTextWidth(column, "title", "600 13px"),
        getMaxTextWidth(column, "subtitle", "11px"),
      ),
    );
    for (const point of column) Object.assign(point, { x: left + width / 2, y: point.y - top, width });
    left += width + COLUMN_GAP;
  }
  const height = Math.max(0, ...columns.map((column) => column.at(-1).y)) + CARD_HEIGHT / 2;
  return { width: Math.max(1, left - COLUMN_GAP), height };
}
