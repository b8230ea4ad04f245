// Filters and paging for the galleries of macros.html, and links within a page.
for (const gallery of document.querySelectorAll('.gallery')) {
  const form = gallery.querySelector('form');
  const [counter, moreButton] = gallery.lastElementChild.children;
  const items = [...gallery.querySelector('.figures').children];
  const tags = items.map((item) => JSON.parse(item.dataset.tags ?? '{}'));
  const pageSize = Number(gallery.dataset.pageSize);
  let shownCount;

  const updateGallery = (limit) => {
    const filters = [...form.querySelectorAll('select')].filter((menu) => menu.selectedIndex > 0);
    let matchCount = 0;
    items.forEach((item, index) => {
      // A tag is one value or a list of them.
      const isMatch = filters.every(({ name, value }) => [tags[index][name]].flat().includes(value));
      matchCount += isMatch;
      item.classList.toggle('filtered', !isMatch);
      item.hidden = !isMatch || matchCount > limit;
    });
    shownCount = Math.min(matchCount, limit);
    const selection = filters.map(({ name, value }) => ` ${name}: ${value}.`).join('');
    counter.textContent = `${shownCount.toLocaleString('en')} of ${matchCount.toLocaleString('en')} shown.${selection}`;
    moreButton.hidden = shownCount === matchCount;
  };
  form.addEventListener('change', () => updateGallery(pageSize));
  moreButton.onclick = () => updateGallery(shownCount + 4 * pageSize);
  updateGallery(pageSize);
  gallery.classList.add('paged');
}

// Handled here because in a notebook's iframe a fragment link would load the notebook.
document.addEventListener('click', (event) => {
  const link = event.target.closest('a[href^="#"]');
  const target = link && getElement(link.getAttribute('href').slice(1));
  if (!target) return;
  event.preventDefault();
  if (target.matches('figure')) return openFigure(target);
  if (link.dataset.filters) {
    const [form, filters] = [target.querySelector('form'), JSON.parse(link.dataset.filters)];
    for (const menu of form.querySelectorAll('select')) menu.value = filters[menu.name] ?? '';
    form.dispatchEvent(new Event('change'));
  }
  if (target.matches('details')) target.open = true;
  target.scrollIntoView();
});
