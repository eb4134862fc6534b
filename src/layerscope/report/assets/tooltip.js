// One tooltip serves every element with data-tip: for the mouse, a tap and the keyboard.
function tooltip(tip, root) {
  let [pointer, focused] = [null, null];

  function draw() {
    const source = focused ?? (pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest("[data-tip]"));
    tip.hidden = !source?.isConnected;
    if (tip.hidden) return;
    const { x, y } = focused?.getBoundingClientRect() ?? pointer;
    tip.textContent = source.dataset.tip;
    tip.style.left = 0;
    const [room, above] = [document.documentElement.clientWidth - tip.offsetWidth - 6, y - tip.offsetHeight - 10];
    tip.style.left = `${Math.max(6, Math.min(x + 12, room))}px`;
    tip.style.top = `${above < 6 ? y + 26 : above}px`;
  }

  function point(place, element = null) {
    [pointer, focused] = [place, element];
    draw();
  }

  for (const name of ["pointermove", "pointerdown"]) addEventListener(name, ({ x, y }) => point({ x, y }));
  addEventListener("touchmove", () => point(null));
  addEventListener("keydown", ({ key }) => key === "Escape" && point(null));
  addEventListener("focusin", ({ target }) => point(pointer, target.matches("[data-tip]:focus-visible") ? target : null));
  // What lies under a resting pointer changes when the page scrolls or is drawn anew.
  addEventListener("scroll", draw, true);
  new MutationObserver(draw).observe(root, { childList: true, subtree: true, attributeFilter: ["data-tip"] });
}
