// The smallest size and the lowest contrast of each piece of visible text, placeholders included.
() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  function luminance(layers) {
    for (const colour of ["white", ...layers]) {
      pen.fillStyle = colour;
      pen.fillRect(0, 0, 1, 1);
    }
    const linear = (level) => (level <= 0.04045 ? level / 12.92 : ((level + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = [...pen.getImageData(0, 0, 1, 1).data].map((level) => linear(level / 255));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  }
  function grounds(element) {
    if (element.matches(".tile .name")) return grounds([...element.parentNode.querySelectorAll(":scope > i")].at(-1));
    const own = getComputedStyle(element).backgroundColor;
    return element.parentElement ? [...grounds(element.parentElement), own] : [own];
  }
  function measure(element, text, style) {
    const behind = grounds(element);
    const [dark, light] = [luminance(behind), luminance([...behind, style.color])].sort((a, b) => a - b);
    const scale = element.getScreenCTM?.().a ?? 1;
    return { text, size: parseFloat(style.fontSize) * scale, contrast: (light + 0.05) / (dark + 0.05) };
  }

  const measured = [];
  for (const element of document.body.querySelectorAll("*")) {
    const isShown = element.checkVisibility({ visibilityProperty: true }) && element.getBoundingClientRect().height > 1;
    if (!isShown || element.closest(":disabled, [aria-hidden=true]")) continue;
    const texts = [...element.childNodes].filter((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
    if (texts.length) measured.push(measure(element, texts[0].data, getComputedStyle(element)));
    if (element.placeholder) measured.push(measure(element, element.placeholder, getComputedStyle(element, "::placeholder")));
  }
  return measured;
}
