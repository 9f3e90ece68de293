// Shows the parts that the kernel sends, and sends back what the user does. It keeps no state of
// its own but the viewport and the open tab.

function render({ model, el }) {
  const root = el.appendChild(document.createElement("div"));
  root.className = "sg-report sg-widget tex2jax_ignore mathjax_ignore";
  root.dataset.lmSuppressShortcuts = "true"; // Keeps JupyterLab's own keys out.
  root.tabIndex = -1;
  root.innerHTML = model.get("_frame");
  const one = (selector) => root.querySelector(selector);
  const all = (selector) => [...root.querySelectorAll(selector)];
  const listeners = [];
  const on = (event, handler) => {
    model.on(event, handler);
    listeners.push([event, handler]);
  };

  const send = (action, details = {}) => {
    root.classList.add("sg-busy");
    model.send({ do: action, with: details, serial: model.get("_serial") });
  };
  const stage = one(".sg-stage");
  const picture = () => model.get("_picture").number;
  const viewer = new Viewer(stage, {
    onPick: (key, event) => send("pick", { key, picture: picture(), adds: event.shiftKey || event.ctrlKey || event.metaKey }),
    onOpen: (key) => send("open", { key, picture: picture() }),
  });

  function fill(name) {
    const part = one(`[data-part="${name}"]`);
    if (!part) return;
    const hadFocus = part.contains(document.activeElement);
    part.innerHTML = model.get(`_part_${name}`);
    if (hadFocus) stage.focus({ preventScroll: true }); // So that the keys keep working.
    if (name === "status") part.querySelector("[autofocus]")?.select();
    if (name === "timeline") part.firstChild?.scrollTo(one(".sg-current").offsetLeft - 300, 0);
    if (name === "selection") fill("options");
  }

  let tab;
  function openTab(name) {
    tab = name;
    for (const button of all("[data-tab]")) button.classList.toggle("sg-on", button.dataset.tab === name);
    for (const pane of all("[data-pane]")) pane.hidden = pane.dataset.pane !== name;
    if (name === "Script" && !model.get("_part_script")) send("script");
  }

  function paint() {
    const overlays = model.get("_overlays");
    const current = overlays.find(({ name }) => name === model.get("overlay")) ?? overlays[0];
    const buttons = one(".sg-overlays");
    while (buttons.children.length < overlays.length) {
      const button = buttons.appendChild(document.createElement("button"));
      button.textContent = button.dataset.overlay = overlays[buttons.children.length - 1].name;
    }
    for (const button of buttons.children) button.classList.toggle("sg-on", button.dataset.overlay === current.name);
    one(".sg-key").innerHTML = current.legend;
    viewer.paint(current.paints);
  }

  function mark(isNews) {
    const { keys, spot, any } = model.get("_marked");
    viewer.choose(keys);
    if (isNews && spot) viewer.reveal(spot);
    if (tab !== "Script" || (isNews && spot)) openTab(any ? "Selection" : "Causes");
  }

  let drawn;
  function draw() {
    const { svg, anchors, keeps_place, number } = model.get("_picture");
    if (number === drawn) return;
    const holder = document.createElement("div");
    holder.innerHTML = svg;
    if (svg) viewer.show(holder.firstChild, anchors, keeps_place && drawn !== undefined);
    else viewer.svg?.remove();
    root.dataset.picture = drawn = number;
  }

  root.addEventListener("click", (event) => {
    const button = event.target.closest("button");
    if (!button) return;
    const { tab: name, overlay, copy, do: action } = button.dataset;
    if (name) openTab(name);
    if (overlay) {
      model.set("overlay", overlay);
      model.save_changes();
    }
    if (copy) copyText(button, one(".sg-script"));
    if (action && button.type !== "submit") {
      const query = action === "next_found" ? { text: button.form.elements.text.value } : {};
      send(action, { ...JSON.parse(button.dataset.with), ...query });
    }
  });
  root.addEventListener("submit", (event) => {
    event.preventDefault();
    const { do: action, with: details } = event.submitter.dataset;
    send(action, { ...Object.fromEntries(new FormData(event.target)), ...JSON.parse(details) });
  });
  root.addEventListener("change", ({ target }) => {
    if (target.matches("select")) send(target.dataset.do, { value: target.value });
  });
  root.addEventListener("keydown", (event) => {
    event.stopPropagation();
    if (event.target.matches("input, select")) return;
    const [key, command] = [event.key.toLowerCase(), event.ctrlKey || event.metaKey];
    const chips = all(".sg-chip");
    const place = { home: 0, end: chips.length - 1 }[key] ?? (/^[1-9]$/.test(key) ? key - 1 : undefined);
    if (key === "/") one(".sg-search input").select();
    else if (key === "escape") send("pick", { key: null });
    else if (!chips.length) return;
    else if (command && (key === "z" || key === "y")) send(key === "y" || event.shiftKey ? "redo" : "undo");
    else if (!command && place !== undefined) send("jump", { to: place });
    else return;
    event.preventDefault();
  });

  // One update may change several traits. Whichever is told first, the picture must lead.
  on("change:_picture", () => { draw(); paint(); mark(false); });
  on("change:_overlays", () => { draw(); paint(); });
  on("change:overlay", paint);
  on("change:_marked", () => { draw(); mark(true); });
  on("change:_serial", () => tab === "Script" && send("script"));
  on("msg:custom", ({ done, resets }) => {
    if (done) root.classList.remove("sg-busy");
    if (resets) fill(resets);
  });
  const names = [...all("[data-part]").map((part) => part.dataset.part), "options"];
  for (const name of names) {
    fill(name);
    on(`change:_part_${name}`, () => fill(name));
  }
  draw();
  paint();
  mark(false);
  return () => {
    viewer.resizes.disconnect();
    for (const listener of listeners) model.off(...listener);
  };
}

// The clipboard API is missing on a server that is reached over plain http.
function copyText(button, source) {
  getSelection().selectAllChildren(source);
  button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
}

export default { render };
