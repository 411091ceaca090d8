/* Selects lines in the listings that view.py writes, and lights the lines that they are linked to. */
(() => {
  const CHARACTER_PIXELS = 7.2; /* of the 12 px monospace font, near enough */
  const all = (root, selector) => [...root.querySelectorAll(selector)];
  const levelOf = (node) => node.closest(".listing").dataset.level;
  const titleOf = (pane) => pane.querySelector("strong").textContent;
  const boxOf = (node) => node.closest(".listing").querySelector("pre");
  const counted = (count) => `${count} line${count === 1 ? "" : "s"}`;
  const isInView = (line, box = boxOf(line)) =>
    line.offsetTop >= box.scrollTop && line.offsetTop + line.offsetHeight <= box.scrollTop + box.clientHeight + 1;

  /* The lines of another pane that a line came from, or that came from it. */
  function linkedTo(line, pane) {
    const sources = line.dataset[pane.dataset.level];
    if (sources) return sources.split(" ").flatMap((number) => all(pane, `[data-${pane.dataset.level}="${number}"]`));
    return all(pane, `[data-${levelOf(line)}~="${line.dataset[levelOf(line)] ?? line.dataset.line}"]`);
  }

  /* Centres all of the lines if they fit, and else the one that matters most. */
  function scrollTo(lines, main = lines.find((line) => line.matches(".marked")) ?? lines[0]) {
    if (!main) return;
    const box = boxOf(main), tops = lines.map((line) => line.offsetTop);
    let [top, bottom] = [Math.min(...tops), Math.max(...tops) + main.offsetHeight];
    if (bottom - top > box.clientHeight) [top, bottom] = [main.offsetTop, main.offsetTop + main.offsetHeight];
    /* On a phone, deep indentation alone could fill the box. */
    const indent = main.textContent.search(/\S/) * CHARACTER_PIXELS;
    box.scrollTo(indent > box.clientWidth / 3 ? indent - 2 * CHARACTER_PIXELS : 0, Math.min(top, (top + bottom - box.clientHeight) / 2));
    box.visited = main;
  }

  function describe(line, others) {
    const name = `Line ${line.dataset.line} of the ${titleOf(line.closest(".listing"))}`;
    if (!line.matches("[data-cuda], [data-ptx]")) return `${name} has no link: no compiler ties it to another line.`;
    const parts = others.map((pane) => {
      const sources = line.dataset[pane.dataset.level]?.split(" "), title = titleOf(pane);
      if (sources) {
        const inlined = sources.length > 1 ? ` (through inlined line ${sources.slice(1).join(", then ")})` : "";
        return `came from ${title} line ${sources[0]}${inlined}`;
      }
      if (line.compareDocumentPosition(pane) & Node.DOCUMENT_POSITION_PRECEDING) return `has no known ${title} line`;
      const count = linkedTo(line, pane).length, where = pane.querySelector(".listing-gap") ? " that is shown" : "";
      return count ? `became ${counted(count)} of ${title}${where}` : `is linked to no ${title}${where}`;
    });
    return `${name} ${parts.join(", and ")}.`;
  }

  /* With no line, it clears the selection. */
  function select(root, line) {
    for (const each of all(root, ".lit, .selected")) each.classList.remove("lit", "selected");
    line?.classList.add("selected");
    const panes = all(root, ".listing"), others = panes.filter((pane) => line && !pane.contains(line));
    for (const pane of panes) {
      const lit = others.includes(pane) ? linkedTo(line, pane) : [];
      for (const each of lit) each.classList.add("lit");
      pane.querySelector(".listing-count").textContent = lit.length ? `${counted(lit.length)} lit` : "";
      for (const button of all(pane, '[data-do="previous"], [data-do="next"]')) button.hidden = lit.length < 2;
      scrollTo(lit);
    }
    const status = root.querySelector(".listings-status");
    if (status) status.textContent = line ? describe(line, others) : "";
  }

  /* The reader's own choice: it also brings every pane into the window, and goes into the address. */
  function choose(root, line) {
    select(root, line);
    root.scrollIntoView({ block: "nearest" });
    history.replaceState(history.state, "", `#${levelOf(line)}-${line.dataset.line}`);
  }

  function visitLit(pane, step) {
    const lit = all(pane, ".lit").sort((one, other) => one.offsetTop - other.offsetTop);
    const from = lit.indexOf(boxOf(pane).visited);
    const inTurn = lit.map((_, count) => lit.at((from + step * (count + 1)) % lit.length));
    scrollTo([inTurn.find((line) => !isInView(line)) ?? inTurn[0]]);
  }

  const actions = {
    previous: (pane) => visitLit(pane, -1),
    next: (pane) => visitLit(pane, 1),
    wrap(pane, button) {
      const kept = all(pane, ".selected, .lit, .marked, [data-line]").filter((line) => isInView(line));
      button.setAttribute("aria-pressed", pane.classList.toggle("wraps"));
      scrollTo([kept.find((line) => line.matches(".selected, .lit")) ?? kept[kept.length >> 1]].filter(Boolean));
    },
    async copy(pane, button) {
      try {
        await navigator.clipboard.writeText(boxOf(pane).textContent);
        button.textContent = "Copied";
        setTimeout(() => (button.textContent = "Copy"), 1500);
      } catch {
        getSelection().selectAllChildren(boxOf(pane)); /* for the reader to copy */
      }
    },
  };

  function onClick(root, { target }) {
    const button = target.closest("[data-do]"), line = target.closest("[data-line]");
    if (button) actions[button.dataset.do](button.closest(".listing"), button);
    else if (line && getSelection().isCollapsed) choose(root, line);
  }

  /* An arrow goes on from the selected line. If that is out of sight, it starts from one that is in sight. */
  function onKey(root, event) {
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key], box = event.target;
    if (event.key === "Escape") select(root, null);
    if (!step || !box.matches("pre") || event.shiftKey || event.ctrlKey || event.altKey || event.metaKey) return;
    event.preventDefault();
    const lines = all(box, "[data-line]"), inView = lines.filter((line) => isInView(line));
    const current = lines.findIndex((line) => line.matches(".selected") && (!inView.length || inView.includes(line)));
    const line = current >= 0 ? lines[current + step] : inView.find((each) => each.matches(".lit")) ?? inView[0];
    if (!line) return;
    choose(root, line);
    if (!isInView(line)) scrollTo([line]);
  }

  function openAtProof(root) {
    for (const pane of all(root, ".listing")) scrollTo(all(pane, "[data-opens]"));
    const proof = root.querySelector('[data-level="ptx"] [data-opens][data-ptx]');
    if (proof) select(root, proof);
  }

  /* Follows a fragment such as #ptx-75. */
  function goTo(fragment) {
    const [, level, number] = fragment.match(/^#(\w+)-(\d+)$/) ?? [];
    const line = level && document.querySelector(`.listing[data-level="${level}"] [data-line="${number}"]`);
    if (!line) return false;
    const root = line.closest(".listings");
    root.closest("details")?.setAttribute("open", "");
    if (!root.isOpened) openAtProof(root);
    root.isOpened = true;
    choose(root, line);
    scrollTo([line]);
    boxOf(line).focus({ preventScroll: true });
    return true;
  }

  function start() {
    for (const root of all(document, ".listings")) {
      root.addEventListener("click", (event) => onClick(root, event));
      root.addEventListener("keydown", (event) => onKey(root, event));
      /* A listing that is folded away has no size until it is shown, and cannot be scrolled before. */
      new ResizeObserver(() => {
        if (root.isOpened || !root.offsetHeight) return;
        root.isOpened = true;
        openAtProof(root);
      }).observe(root);
    }
    document.addEventListener("click", (event) => {
      const link = event.target.closest('a[href^="#"]');
      if (link && !(event.ctrlKey || event.metaKey || event.shiftKey) && goTo(link.hash)) event.preventDefault();
    });
    /* The browser makes its own jump to a fragment as late as the load event. */
    for (const name of ["load", "hashchange"]) addEventListener(name, () => setTimeout(() => goTo(location.hash)));
  }

  if (!window.hasListings) document.addEventListener("DOMContentLoaded", start);
  window.hasListings = true;
})();
