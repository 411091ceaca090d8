// What makes the page's drawings hard to read, as a list of sentences.
() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (layers) => {
    for (const [colour, opacity] of layers) {
      Object.assign(canvas, { fillStyle: colour, globalAlpha: opacity }).fillRect(0, 0, 1, 1);
    }
    const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) =>
      byte <= 10 ? byte / 255 / 12.92 : ((byte / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const paint = (element) => [getComputedStyle(element).fill, +getComputedStyle(element).fillOpacity];
  const holds = (outer, inner) =>
    inner.left >= outer.left && inner.right <= outer.right && inner.top >= outer.top && inner.bottom <= outer.bottom;
  const overlap = (a, b) =>
    Math.min(a.right, b.right) > Math.max(a.left, b.left) && Math.min(a.bottom, b.bottom) > Math.max(a.top, b.top) + 1;

  const faults = [];
  for (const svg of document.querySelectorAll("svg.drawing")) {
    const frame = svg.getBoundingClientRect(), scale = frame.width / svg.viewBox.baseVal.width;
    const fault = (text) => faults.push(`${svg.getAttribute("aria-label")}: ${text}`);
    if (frame.left < 0 || frame.right > innerWidth) fault("is wider than the screen");
    const shapes = [...svg.querySelectorAll("rect, polygon")].filter((each) => paint(each)[0] !== "none");
    const earlier = [];
    for (const text of svg.querySelectorAll("text")) {
      const place = text.getBoundingClientRect(), words = `"${text.textContent}"`;
      const box = text.parentElement === svg ? frame : text.parentElement.firstChild.getBoundingClientRect();
      if (parseFloat(getComputedStyle(text).fontSize) * scale < 11) fault(`${words} is small`);
      if (!holds(box, place) || !holds(frame, place)) fault(`${words} leaves its box`);
      if (earlier.some((other) => overlap(other, place))) fault(`${words} overlaps another label`);
      earlier.push(place);

      const { x, y, width, height } = text.getBBox(), middle = new DOMPoint(x + width / 2, y + height / 2);
      const beneath = shapes.filter((each) => each.isPointInFill(middle)).map(paint);
      const layers = [[getComputedStyle(svg).backgroundColor, 1], ...beneath];
      const [dark, light] = [luminance(layers), luminance([...layers, paint(text)])].sort((a, b) => a - b);
      if ((light + 0.05) / (dark + 0.05) < 4.5) fault(`${words} is faint`);
    }
  }
  return faults;
}
