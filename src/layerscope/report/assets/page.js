// The page itself. Only this file touches the document; components keep to their own elements.
const COMPONENTS = { heatmaps, mapChooser, explorer, singleExample };
const mounted = [...document.querySelectorAll("[data-component]")].map((place) => {
  const component = COMPONENTS[place.dataset.component](JSON.parse(place.textContent));
  place.replaceChildren(component.element);
  return component;
});

// All the switches of the published figures act as one.
document.addEventListener("change", ({ target }) => {
  if (!target.matches(".show-published")) return;
  for (const each of document.querySelectorAll(".show-published")) each.checked = target.checked;
  document.body.classList.toggle("with-published", target.checked);
  for (const component of mounted) component.showPublished?.(target.checked);
});

// The address names the explorer's example and layer. A notebook's frame has no address.
const examples = mounted.find((component) => component.follow);
if (examples && location.protocol !== "about:") {
  examples.onMove((address) => history.replaceState(null, "", address));
  addEventListener("hashchange", () => examples.follow(location.hash));
  examples.follow(location.hash);
}

// With nothing in focus, the arrow keys go to the page's viewer.
document.addEventListener("keydown", (event) => {
  if (event.target === document.body) mounted.find((component) => component.press)?.press(event);
});

// One tooltip serves every element with data-tip, for the mouse and for a tap.
const tip = document.getElementById("tip");
function showTip(event) {
  const source = event.target.closest("[data-tip]");
  tip.hidden = !source;
  if (!source) return;
  tip.textContent = source.dataset.tip;
  const room = document.documentElement.clientWidth - tip.offsetWidth - 6;
  tip.style.left = `${Math.max(6, Math.min(event.clientX + 12, room))}px`;
  tip.style.top = `${Math.max(6, event.clientY - tip.offsetHeight - 10)}px`;
}
document.addEventListener("pointermove", showTip);
document.addEventListener("pointerdown", showTip);
document.addEventListener("touchmove", () => (tip.hidden = true));

// A notebook's frame would follow "#name" out of the page, so such links scroll instead.
document.addEventListener("click", (event) => {
  const link = event.target.closest("nav a");
  if (!link) return;
  event.preventDefault();
  document.getElementById(link.getAttribute("href").slice(1)).scrollIntoView();
});
