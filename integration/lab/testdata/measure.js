// Writes into <output> what the page in the frame shows, and what is wrong with it.
addEventListener('load', () => {
  const frame = document.querySelector('iframe').contentWindow, page = frame.document;
  const box = (element) => element.getBoundingClientRect();
  const shown = (selector, within = page) => [...within.querySelectorAll(selector)].filter((e) => box(e).width > 0);
  const faults = [];

  if (page.documentElement.scrollWidth > frame.innerWidth) faults.push('the page scrolls sideways');
  if (page.querySelector('script, link, [src]') || frame.performance.getEntriesByType('resource').length) faults.push('the page loads something');
  for (const link of page.querySelectorAll('a')) {
    const to = link.getAttribute('href');
    if (!to.startsWith('#') || !page.getElementById(to.slice(1))) faults.push(`a link leads nowhere: ${to}`);
  }
  for (const tag of shown('.tag')) {
    if (tag.scrollWidth > tag.clientWidth + 1) faults.push(`cut off: ${tag.textContent}`);
  }
  for (const picture of shown('svg')) {
    const texts = shown('text', picture), outer = box(picture);
    if (picture.matches('.timeline') && (!shown('.lease', picture).length || !shown('.fault', picture).length)) faults.push(`no lease or no fault in ${picture.ariaLabel}`);
    texts.forEach((text, i) => {
      const a = box(text);
      if (a.left < outer.left || a.right > outer.right || a.top < outer.top || a.bottom > outer.bottom) faults.push(`outside its picture: ${text.textContent}`);
      if (a.height < 10) faults.push(`too small to read: ${text.textContent}`);
      for (const other of texts.slice(i + 1)) {
        const b = box(other);
        if (a.left < b.right && b.left < a.right && a.top < b.bottom - 2 && b.top < a.bottom - 2) faults.push(`"${text.textContent}" runs into "${other.textContent}"`);
      }
    });
  }

  document.querySelector('output').textContent = JSON.stringify({
    width: frame.innerWidth, cells: shown('.matrix td').length, bars: shown('.track i').length,
    timelines: shown('.timeline').length, refusals: shown('.timeline .refused').length, curves: shown('.curve').length, faults,
  });
});
