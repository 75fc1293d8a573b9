// Joins the other scripts to viser's page. The server defines `setup` above, and calls `mottle.show`.

function openTab(name, tries = 100) {
  const tab = [...document.querySelectorAll("[role=tab]")].find((tab) => tab.textContent === name);
  if (!tab) return tries && setTimeout(() => openTab(name, tries - 1), 100); // a new page may have none yet
  if (tab.ariaSelected === "true") return;
  tab.click(); // in a phone's layout
  tab.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
}

function start() {
  const viser = window.__viserMutable;
  if (!viser?.canvas || !viser.camera || !viser.nodeRefFromName[""]) return setTimeout(start, 50);
  // Beside the element that the camera's controls listen to, so that a press on a button does not orbit.
  const root = viser.canvas.parentElement.parentElement.parentElement.appendChild(document.createElement("div"));
  root.className = "mottle-editor";
  const svg = root.appendChild(svgElement("svg", {}));
  const send = (gesture) => viser.sendMessage({ type: "GestureMessage", content: JSON.stringify(gesture) });
  const overlay = new Overlay(svg, viser);
  const pointer = new Pointer(svg, viser.canvas, send);
  const toolbar = new Toolbar(root, setup.actions, pointer, send);
  let tool = null;
  mottle.show = (state) => {
    overlay.show(state.marks);
    pointer.show(state);
    toolbar.show(state);
    if (state.tool !== tool && !["Orbit", "Centre"].includes(state.tool)) openTab("Edit");
    tool = state.tool;
  };
  if (mottle.early) mottle.show(mottle.early);
}

document.title = setup.title;
if (!window.mottle) {
  // A page that has lost its connection is sent all this again.
  window.mottle = { show: (state) => (mottle.early = state) };
  document.head.append(Object.assign(document.createElement("style"), { textContent: setup.style }));
  start();
}
