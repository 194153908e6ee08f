// A graph with pan and zoom. Only visible cards are DOM elements, so large graphs stay fast.

const MIN_CARD_ZOOM = 0.5; // below this zoom, nodes are drawn as bars on the canvas
const MARGIN = 28;

// Maps graph coordinates to screen coordinates. The horizontal scale is at least `fitScaleX`, so
// the columns of a tall graph stay apart when it is zoomed out.
class GraphViewport {
  zoom = 1;
  fitScaleX = 1; // the horizontal scale at which the graph fills the viewport
  x = 0;
  y = 0;
  width = 0;
  height = 0;

  get scaleX() {
    return Math.max(this.zoom, this.fitScaleX);
  }

  get showsCards() {
    return this.zoom >= MIN_CARD_ZOOM;
  }

  getBounds(point) {
    const halfWidth = (point.width * (this.showsCards ? this.zoom : Math.min(this.scaleX, 0.7))) / 2;
    const center = point.x * this.scaleX + this.x;
    return { left: center - halfWidth, right: center + halfWidth, centerY: point.y * this.zoom + this.y };
  }

  fitToSize(size) {
    this.fitScaleX = Math.max(0.01, Math.min(1.15, (this.width - 2 * MARGIN) / size.width));
    this.zoom = Math.max(0.001, Math.min(1, this.fitScaleX, (this.height - 2 * MARGIN) / size.height));
    this.minZoom = this.zoom / 1.5;
    this.centerOn({ x: size.width / 2, y: size.height / 2 });
  }

  centerOn(point) {
    this.x = this.width / 2 - point.x * this.scaleX;
    this.y = this.height / 2 - point.y * this.zoom;
  }

  zoomBy(factor, x = this.width / 2, y = this.height / 2) {
    const anchor = { x: (x - this.x) / this.scaleX, y: (y - this.y) / this.zoom };
    this.zoom = Math.min(2, Math.max(this.minZoom, this.zoom * factor));
    this.x = x - anchor.x * this.scaleX;
    this.y = y - anchor.y * this.zoom;
  }
}

class Graph {
  viewport = new GraphViewport();
  items = [];
  edges = [];
  visibleItems = new Set();
  highlightedItems = null; // null if no item is dimmed
  #cardsByItem = new Map();
  #size = { width: 1, height: 1 };
  #selectedItem = null;
  #hoveredItem = null;
  #hasUserMoved = false;
  #animationFrameId = 0;

  // `onSelect` handles a click, `onOpen` a double click. If `isEmbedded`, the wheel scrolls the page.
  constructor({ onSelect, onOpen = () => {}, isEmbedded = false }) {
    Object.assign(this, {
      onSelect,
      onOpen,
      isEmbedded,
      canvas: createElement("canvas"),
      tooltip: createElement(".tooltip"),
    });
    const createButton = (symbol, label, callback) =>
      createElement("button.icon", symbol, {
        title: label,
        "aria-label": label,
        onclick: () => this.#updateViewport(callback),
      });
    this.surface = createElement(".surface", this.canvas);
    this.element = createElement(
      ".graph",
      this.surface,
      this.tooltip,
      createElement(
        ".zoom",
        createButton("+", "Zoom in", () => this.viewport.zoomBy(1.6)),
        createButton("−", "Zoom out", () => this.viewport.zoomBy(1 / 1.6)),
        createButton("⤢", "Fit", () => this.viewport.fitToSize(this.#size)),
      ),
    );
    this.#addEventListeners();
    new ResizeObserver(() => this.#handleResize()).observe(this.element);
  }

  setData(graphData, selectedEntity) {
    Object.assign(this, { items: graphData.items, edges: graphData.edges });
    this.#size = computeLayout(graphData);
    this.#hoveredItem = null;
    this.#hasUserMoved = false;
    if (this.isEmbedded) {
      this.element.style.height = `${Math.min(460, Math.max(150, this.#size.height + 2 * MARGIN))}px`;
    }
    this.selectEntity(selectedEntity);
    this.#handleResize();
  }

  // Outlines the item of `entity`. With `highlightsRelatives`, dims all but its ancestors and descendants.
  selectEntity(entity, highlightsRelatives = false) {
    this.#selectedItem = this.items.find((item) => item.entity === entity);
    this.selectedRelatives =
      highlightsRelatives && this.#selectedItem ? findRelatives(this.#selectedItem) : null;
    this.requestRedraw();
  }

  requestRedraw() {
    this.#animationFrameId ||= requestAnimationFrame(() => this.#drawFrame());
  }

  #handleResize() {
    Object.assign(this.viewport, { width: this.element.clientWidth, height: this.element.clientHeight });
    if (!this.#hasUserMoved) this.viewport.fitToSize(this.#size);
    this.#drawFrame();
  }

  #updateViewport(callback) {
    callback();
    this.#hasUserMoved = true;
    this.requestRedraw();
  }

  #drawFrame() {
    const { viewport } = this;
    this.#animationFrameId = 0;
    this.highlightedItems = this.selectedRelatives ?? (this.#hoveredItem && findRelatives(this.#hoveredItem));
    this.visibleItems = new Set(
      this.items.filter((item) => {
        const { left, right, centerY } = viewport.getBounds(item);
        return (
          right > 0 &&
          left < viewport.width &&
          centerY > -CARD_HEIGHT &&
          centerY < viewport.height + CARD_HEIGHT
        );
      }),
    );
    drawCanvas(this);
    for (const [item, card] of this.#cardsByItem) {
      if (viewport.showsCards && this.visibleItems.has(item)) continue;
      card.remove();
      this.#cardsByItem.delete(item);
    }
    if (viewport.showsCards) this.visibleItems.forEach((item) => this.#positionCard(item));
  }

  #positionCard(item) {
    if (!this.#cardsByItem.has(item)) {
      const card = createElement(
        `button.card.${item.state}`,
        createElement("b", item.title),
        createElement("small", item.subtitle),
      );
      Object.assign(card.style, { width: `${item.width}px`, height: `${CARD_HEIGHT}px` });
      // For keyboard activation only: the surface handles pointer events, for both cards and bars.
      card.addEventListener("click", (event) => event.detail || this.onSelect(item.entity));
      this.#cardsByItem.set(item, this.surface.appendChild(card));
    }
    const [card, { left, centerY }, { zoom }] = [
      this.#cardsByItem.get(item),
      this.viewport.getBounds(item),
      this.viewport,
    ];
    card.style.transform = `translate(${left}px, ${centerY - (CARD_HEIGHT * zoom) / 2}px) scale(${zoom})`;
    card.classList.toggle("selected", item === this.#selectedItem);
    card.classList.toggle("dimmed", Boolean(this.highlightedItems) && !this.highlightedItems.has(item));
  }

  #getPointerPosition(event) {
    const { left, top } = this.element.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  #findItemAt(event) {
    const [x, y] = this.#getPointerPosition(event);
    let [nearestItem, minDistance] = [null, Math.max(4, (CARD_HEIGHT * this.viewport.zoom) / 2)];
    for (const item of this.visibleItems) {
      const { left, right, centerY } = this.viewport.getBounds(item);
      if (x >= left && x <= right && Math.abs(y - centerY) <= minDistance) {
        [nearestItem, minDistance] = [item, Math.abs(y - centerY)];
      }
    }
    return nearestItem;
  }

  #setHoveredItem(item, event) {
    const lines =
      item &&
      (item.tooltipText || !this.viewport.showsCards) &&
      [item.title, item.tooltipText].filter(Boolean);
    this.tooltip.textContent = lines ? lines.join(": ") : "";
    if (lines) {
      const [x, y] = this.#getPointerPosition(event);
      const left = Math.max(0, Math.min(x + 14, this.viewport.width - this.tooltip.offsetWidth - 8));
      this.tooltip.style.transform = `translate(${left}px, ${Math.min(y + 18, this.viewport.height - 48)}px)`;
    }
    this.surface.classList.toggle("over-item", Boolean(item));
    if (item !== this.#hoveredItem) this.requestRedraw();
    this.#hoveredItem = item;
  }

  #addEventListeners() {
    const addListener = (name, callback, options) => this.surface.addEventListener(name, callback, options);
    let dragOrigin = null;
    let isDragging = false;
    addListener("pointerdown", (event) => {
      dragOrigin = { x: event.clientX, y: event.clientY };
      isDragging = false;
    });
    addListener("pointermove", (event) => {
      if (!dragOrigin || !event.buttons) return this.#setHoveredItem(this.#findItemAt(event), event);
      const [dx, dy] = [event.clientX - dragOrigin.x, event.clientY - dragOrigin.y];
      if (!isDragging && Math.hypot(dx, dy) < 4) return;
      isDragging = true;
      dragOrigin = { x: event.clientX, y: event.clientY };
      this.surface.setPointerCapture(event.pointerId);
      this.#updateViewport(() =>
        Object.assign(this.viewport, { x: this.viewport.x + dx, y: this.viewport.y + dy }),
      );
    });
    addListener("pointerup", () => (dragOrigin = null));
    addListener("pointerleave", () => this.#setHoveredItem(null));
    addListener(
      "click",
      (event) => isDragging || !event.detail || this.onSelect(this.#findItemAt(event)?.entity),
    );
    addListener(
      "dblclick",
      (event) => this.#findItemAt(event) && this.onOpen(this.#findItemAt(event).entity),
    );
    addListener(
      "wheel",
      (event) => {
        if (this.isEmbedded && !event.ctrlKey) return;
        event.preventDefault();
        const rate = event.deltaMode ? 0.05 : event.ctrlKey ? 0.008 : 0.0025;
        this.#updateViewport(() =>
          this.viewport.zoomBy(Math.exp(-event.deltaY * rate), ...this.#getPointerPosition(event)),
        );
      },
      { passive: false },
    );
  }
}

// CSS variables do not apply to a drawn canvas, so a theme change requires a redraw.
const activeGraphs = new Set();
addEventListener("themechange", () => activeGraphs.forEach((graph) => graph.requestRedraw()));

function createGraph(options) {
  const graph = new Graph(options);
  activeGraphs.add(graph);
  return graph;
}
