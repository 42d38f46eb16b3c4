"use strict";

{
  const parts = [...document.querySelectorAll("details.part")];
  const unfold = document.querySelector("#unfold");
  const setAll = (open) => {
    parts.forEach((part) => { part.open = open; });
    unfold.textContent = open ? "Fold all" : "Unfold all";
  };
  unfold.addEventListener("click", () => setAll(unfold.textContent === "Unfold all"));
  addEventListener("beforeprint", () => setAll(true));

  const reveal = (hash) => {
    const target = document.getElementById(hash.slice(1));
    if (target?.matches("details")) target.open = true;
  };
  document.querySelector("nav").addEventListener("click", (click) => reveal(click.target.hash ?? ""));
  addEventListener("hashchange", () => reveal(location.hash));
  reveal(location.hash);

  // The contents mark the part of the page that is being read.
  const links = [...document.querySelectorAll("nav > a, nav .question > a")];
  const markCurrent = () => {
    const top = (link) => document.getElementById(link.hash.slice(1)).getBoundingClientRect().top;
    const atEnd = scrollY > 0 && innerHeight + scrollY >= document.documentElement.scrollHeight - 2;
    const asked = atEnd && links.find((link) => link.hash === location.hash && top(link) > 0);
    const current = asked || links.findLast((link) => top(link) < innerHeight / 3) || links[0];
    links.forEach((link) => { link.ariaCurrent = link === current ? "true" : null; });
  };
  addEventListener("scroll", markCurrent, { passive: true });
  addEventListener("hashchange", markCurrent);
  markCurrent();

  // A picture is stored once, and is its own download.
  for (const link of document.querySelectorAll("[data-picture]")) {
    link.href = link.closest("details").querySelector("img").src;
  }

  // On a narrow screen a figure's panels stand one below another, and its legend wraps.
  const narrow = matchMedia("(max-width: 700px)");
  const stack = async (image) => {
    const crops = JSON.parse(image.dataset.crops);
    if (!narrow.matches || !crops.length || !image.closest("details").open) return;
    image.dataset.crops = "[]";
    await image.decode();
    const dots = image.naturalWidth / image.style.getPropertyValue("--inches");
    const panels = Object.assign(document.createElement("div"), { className: "panels", role: "img", ariaLabel: image.alt });
    for (const [left, top, width, height] of crops) {
      const canvas = Object.assign(document.createElement("canvas"), { width: width * dots, height: height * dots });
      canvas.getContext("2d").drawImage(image, -Math.round(left * dots), -Math.round(top * dots));
      canvas.style.setProperty("--inches", width);
      panels.append(canvas);
    }
    image.after(panels);
  };
  for (const image of document.querySelectorAll("[data-crops]")) {
    image.closest("details").addEventListener("toggle", () => stack(image));
    narrow.addEventListener("change", () => stack(image));
    stack(image);
  }

  const watcher = new ResizeObserver((changed) => {
    for (const { target } of changed) {
      const isCut = target.scrollWidth > target.clientWidth + 1;
      requestAnimationFrame(() => target.previousSibling.classList.toggle("needed", isCut));
    }
  });
  for (const box of document.querySelectorAll(".scroll")) {
    const hint = document.createElement("p");
    Object.assign(hint, { className: "sideways", textContent: "Scroll sideways for more →" });
    box.before(hint);
    watcher.observe(box);
  }
}
