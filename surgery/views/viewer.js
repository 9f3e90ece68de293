// Pans, zooms and paints a picture that Graphviz has laid out. It never lays out anything itself.

const SVG_NS = "http://www.w3.org/2000/svg";
const READABLE_SCALE = 1.15;
const MARGIN = 14;

function svgElement(name, attributes, parent) {
  const element = document.createElementNS(SVG_NS, name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return parent.appendChild(element);
}

// getBBox() gives nothing while a notebook keeps the output hidden, so read the outline itself.
function boundsOf(shape) {
  const numbers = (shape.getAttribute("d") ?? shape.getAttribute("points")).match(/-?[\d.]+/g);
  const [xs, ys] = [0, 1].map((axis) => numbers.filter((_, at) => at % 2 === axis).map(Number));
  const [left, right, top, bottom] = [xs, ys].flatMap((v) => [Math.min(...v), Math.max(...v)]);
  return { left, right, top, bottom, x: (left + right) / 2, y: (top + bottom) / 2 };
}

class Viewer {
  // `onPick(key, event)` and `onOpen(key)` get clicks and double clicks. The key is null on nothing.
  constructor(host, { onPick, onOpen }) {
    Object.assign(this, { host, boxes: new Map(), anchors: {}, x: 0, y: 0, scale: 0 });
    this.map = host.appendChild(document.createElement("canvas"));
    this.map.className = "sg-minimap";
    this.map.title = "The whole graph, from top to bottom";
    this.listen(onPick, onOpen);
    this.resizes = new ResizeObserver(() => (this.scale ? this.move() : this.start()));
    this.resizes.observe(host);
  }

  // `anchors` names each box in a way that outlives an edit, so that the view can stay on it.
  show(svg, anchors = {}, keepsPlace = false) {
    const held = keepsPlace && this.scale ? this.nearestShared(anchors) : null;
    this.svg?.remove();
    this.host.prepend((this.svg = svg));
    this.layer = svg.querySelector("g.graph");
    const [, , width, height] = svg.getAttribute("viewBox").split(" ").map(Number);
    const [dx, dy] = this.layer.getAttribute("transform").match(/translate\((.*)\)/)[1].split(" ");
    this.extent = { left: -dx, top: -dy, width, height };
    for (const name of ["viewBox", "width", "height"]) svg.removeAttribute(name);
    this.boxes = new Map();
    for (const element of svg.querySelectorAll("g.node")) {
      const key = (element.dataset.key = element.querySelector("title").textContent);
      const shape = element.querySelector("path, polygon");
      this.boxes.set(key, { element, shape, ...boundsOf(shape) });
    }
    for (const title of svg.querySelectorAll("title")) title.remove();
    this.badges = svgElement("g", { class: "sg-badges" }, this.layer);
    this.anchors = anchors;
    const twin = held && this.boxes.get(held.key);
    if (twin) this.move(held.x - twin.x * this.scale, held.y - twin.y * this.scale);
    else if (keepsPlace && this.scale) this.move();
    else this.start();
  }

  nearestShared(anchors) {
    const later = new Map(Object.entries(anchors).map(([key, anchor]) => [anchor, key]));
    let best = null;
    for (const [key, box] of this.boxes) {
      const [x, y] = [this.x + box.x * this.scale, this.y + box.y * this.scale];
      const distance = Math.hypot(x - this.width / 2, y - this.height / 2);
      const twin = later.get(this.anchors[key]);
      if (twin && distance < (best?.distance ?? Infinity)) best = { key: twin, x, y, distance };
    }
    return best;
  }

  get width() { return this.host.clientWidth - this.map.offsetWidth; }

  get height() { return this.host.clientHeight; }

  get fittingScale() {
    const [across, down] = [this.width, this.height].map((size) => size - 2 * MARGIN);
    return Math.min(across / this.extent.width, down / this.extent.height);
  }

  // A small graph is shown whole. A large one opens at its input, at a size that can be read.
  start() {
    this.scale = 0;
    if (!this.svg || !this.height) return;
    if (this.fittingScale > 0.85) return this.fit();
    this.scale = Math.max(0.95, Math.min(READABLE_SCALE, this.width / this.extent.width));
    const first = this.boxes.get(this.svg.querySelector(".sg-start")?.dataset.key);
    const whole = !first || this.extent.width * this.scale <= this.width + 1;
    const middle = whole ? this.extent.left + this.extent.width / 2 : first.x;
    this.move(this.width / 2 - middle * this.scale, MARGIN - (first ?? this.extent).top * this.scale);
  }

  fit() {
    const { left, top, width, height } = this.extent;
    this.scale = Math.min(this.fittingScale, 1.4);
    this.centreOn(left + width / 2, top + height / 2);
  }

  centreOn(x, y) {
    this.move(this.width / 2 - x * this.scale, this.height / 2 - y * this.scale);
  }

  reveal(key) {
    const box = this.boxes.get(key);
    if (!box || !this.scale) return;
    this.scale = Math.max(this.scale, 1);
    this.centreOn(box.x, box.y);
  }

  zoom(factor, x = this.width / 2, y = this.height / 2) {
    const scale = Math.max(Math.min(this.fittingScale, 0.3), Math.min(4, this.scale * factor));
    const ratio = scale / this.scale;
    this.scale = scale;
    this.move(x - (x - this.x) * ratio, y - (y - this.y) * ratio);
  }

  move(x = this.x, y = this.y) {
    if (!this.svg || !this.scale) return;
    Object.assign(this, { x, y });
    this.layer.setAttribute("transform", `translate(${x} ${y}) scale(${this.scale})`);
    this.drawMap();
  }

  // Without paints, the boxes go back to the colours that they were drawn in.
  paint(paints) {
    if (!this.svg) return;
    this.svg.classList.toggle("sg-painted", Boolean(paints));
    this.badges.replaceChildren();
    for (const [key, box] of this.boxes) {
      const paint = paints?.[key];
      Object.assign(box.shape.style, {
        fill: paint?.fill ?? "",
        stroke: paint?.border ?? "",
        strokeWidth: paint ? (paint.is_bold ? 2.5 : 1) : "",
        strokeDasharray: paint ? "none" : "",
      });
      if (paint?.badge) {
        svgElement("text", { x: box.right + 5, y: box.y + 3 }, this.badges).textContent = paint.badge;
      }
    }
    this.drawMap();
  }

  choose(keys) {
    const chosen = new Set(keys);
    for (const [key, box] of this.boxes) box.element.classList.toggle("sg-chosen", chosen.has(key));
    this.drawMap();
  }

  drawMap() {
    if (!this.svg || !this.scale || !this.height) return;
    const [width, height] = [this.map.offsetWidth, this.height];
    Object.assign(this.map, { width, height });
    const pen = this.map.getContext("2d");
    const place = (y) => ((y - this.extent.top) / this.extent.height) * height;
    const colourOf = ({ shape }) => shape.style.fill || shape.getAttribute("fill");
    const counts = new Map();
    for (const box of this.boxes.values()) counts.set(colourOf(box), (counts.get(colourOf(box)) ?? 0) + 1);
    // Rare colours go on top, as they mark what is worth finding.
    const order = [...this.boxes.values()].sort((a, b) => counts.get(colourOf(b)) - counts.get(colourOf(a)));
    for (const box of order) {
      const [top, size] = [place(box.top), Math.max(2, place(box.bottom) - place(box.top))];
      pen.fillStyle = box.shape.style.fill || box.shape.getAttribute("stroke");
      pen.fillRect(4, top, width - 8, size);
      if (box.element.classList.contains("sg-chosen")) pen.strokeRect(1, top, width - 2, size);
    }
    const top = place(-this.y / this.scale);
    pen.strokeStyle = getComputedStyle(this.host).color;
    pen.strokeRect(0.5, top, width - 1, place((height - this.y) / this.scale) - top);
  }

  listen(onPick, onOpen) {
    const { host } = this;
    const keyAt = (event) => event.target.closest("g.node")?.dataset.key ?? null;
    const inside = (event) => {
      const { left, top } = host.getBoundingClientRect();
      return [event.clientX - left, event.clientY - top];
    };
    const scrollTo = (event) => {
      const y = this.extent.top + (inside(event)[1] / this.height) * this.extent.height;
      const nearest = [...this.boxes.values()].sort((a, b) => Math.abs(a.y - y) - Math.abs(b.y - y))[0];
      this.centreOn(nearest.x, y);
    };
    let drag = null;
    host.addEventListener("pointerdown", (event) => {
      if (event.button || !this.svg || event.target.closest("button")) return;
      const onMap = event.target === this.map;
      drag = { from: inside(event), x: this.x, y: this.y, onMap, moved: onMap };
      if (onMap) scrollTo(event);
    });
    host.addEventListener("pointermove", (event) => {
      if (!drag || !event.buttons) return;
      const [dx, dy] = inside(event).map((value, axis) => value - drag.from[axis]);
      if (!drag.moved && Math.hypot(dx, dy) < 4) return;
      drag.moved = true;
      host.setPointerCapture(event.pointerId);
      drag.onMap ? scrollTo(event) : this.move(drag.x + dx, drag.y + dy);
    });
    host.addEventListener("click", (event) => {
      const action = event.target.closest("[data-zoom]")?.dataset.zoom;
      if (action && this.svg) action === "fit" ? this.fit() : this.zoom(Number(action));
      else if (drag && !drag.moved) onPick(keyAt(event), event);
      drag = null;
      host.focus({ preventScroll: true });
    });
    host.addEventListener("dblclick", (event) => keyAt(event) && onOpen?.(keyAt(event)));
    // The wheel scrolls the notebook until the picture has been clicked.
    host.addEventListener("wheel", (event) => {
      const zooms = event.ctrlKey || event.metaKey;
      if (!this.svg || !(zooms || host.contains(document.activeElement))) return;
      event.preventDefault();
      if (zooms) this.zoom(Math.exp(-Math.max(-60, Math.min(60, event.deltaY)) / 200), ...inside(event));
      else this.move(this.x - event.deltaX, this.y - event.deltaY);
    }, { passive: false });
    host.addEventListener("keydown", (event) => {
      const step = { ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] }[event.key];
      const factor = { "+": 1.25, "=": 1.25, "-": 0.8 }[event.key];
      if (!this.svg || event.ctrlKey || event.metaKey || event.altKey || !(step || factor)) return;
      event.preventDefault();
      step ? this.move(this.x + step[0], this.y + step[1]) : this.zoom(factor);
    });
  }
}
