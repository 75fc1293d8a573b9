// Plays a clip in a loop, with the page's button, slider and choice of speed.

/** `shown` is called with each time to show, from 0 to 1. */
export function playClip({ frames, seconds }, bar, shown) {
  const [button, slider, label, speed] = bar.children;
  const last = Math.max(frames - 1, 1), rate = frames / seconds;
  let frame = 0, request = null;
  function show(chosen) {
    frame = chosen;
    slider.value = Math.round(frame);
    label.textContent = `${(frame / rate).toFixed(2)} of ${seconds.toFixed(2)} s`;
    shown(Math.min(frame / last, 1));
  }
  function tick(then) {
    request = requestAnimationFrame((now) => {
      show((frame + ((now - (then ?? now)) / 1000) * rate * speed.value) % frames);
      tick(now);
    });
  }
  function play() {
    button.textContent = "Pause";
    tick();
  }
  function pause() {
    cancelAnimationFrame(request);
    request = null;
    button.textContent = "Play";
    show(slider.valueAsNumber);
  }
  slider.max = last;
  slider.addEventListener("input", pause);
  button.addEventListener("click", () => (request === null ? play() : pause()));
  pause();
  if (!matchMedia("(prefers-reduced-motion: reduce)").matches) play();
  bar.hidden = false;
}
