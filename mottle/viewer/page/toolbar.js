// The buttons below the scene, their keys, and the line that says what to do next.

// A key press as the server names it, such as "Ctrl+Shift+Z". Command counts as Ctrl.
function keyName({ key = "", code = "", ctrlKey, metaKey, altKey, shiftKey }) {
  const foreign = /^\p{L}$/u.test(key) && !/^[a-z]$/i.test(key); // such as Cyrillic, which goes by the key's place
  const name = foreign ? code.replace("Key", "") : key.length === 1 ? key.toUpperCase() : key;
  if (altKey) return /^[A-Z]$/.test(name) ? `Alt+${name}` : name; // many keyboards need it for a bracket
  return ctrlKey || metaKey ? `Ctrl+${shiftKey ? "Shift+" : ""}${name}` : name;
}

function isTyping({ target }) {
  return target.matches?.("textarea, input:not([type=checkbox], [readonly])");
}

class Toolbar {
  constructor(parent, actions, pointer, send) {
    const add = (to, tag, properties) => to.appendChild(Object.assign(document.createElement(tag), properties));
    const foot = add(parent, "div", { className: "foot" });
    this.hint = add(foot, "div", { className: "hint", role: "status" });
    const bar = add(foot, "div", { className: "bar", role: "toolbar" });
    this.buttons = new Map();
    for (const { name, keys, icon, starts_group } of actions.filter(({ icon }) => icon)) {
      const button = add(bar, "button", { innerHTML: icon, title: `${name} (${keys[0]})`, ariaLabel: name });
      add(button, "span", { textContent: name });
      button.classList.toggle("starts-group", starts_group);
      button.onmousedown = (event) => event.preventDefault(); // with the focus, Space would press it
      button.onclick = () => send({ kind: "action", name });
      this.buttons.set(name, button);
    }

    const holdSpace = (event, held) => {
      pointer.orbiting = held;
      if (pointer.canvas.matches(":hover")) event.preventDefault(); // or it would press a button of the panel
    };
    const keyDown = (event) => {
      if (isTyping(event)) return;
      if (event.key === " ") return holdSpace(event, true);
      const action = actions.find(({ keys }) => keys.includes(keyName(event)));
      if (!action) return;
      if (event.key !== "Escape" || !pointer.cancel()) send({ kind: "action", name: action.name });
      if (event.key === "Escape") return; // it also closes the panel's lists
      event.preventDefault();
      event.stopPropagation(); // or Ctrl+A would also fly to the left
    };
    addEventListener("keydown", keyDown, true);
    addEventListener("keyup", (event) => event.key === " " && holdSpace(event, false), true);
    addEventListener("blur", () => (pointer.orbiting = false));
  }

  show({ tool, disabled, hint }) {
    this.hint.textContent = hint;
    for (const [name, button] of this.buttons) {
      button.disabled = disabled.includes(name);
      button.ariaPressed = name === tool ? "true" : null;
    }
  }
}
