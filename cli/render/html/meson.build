page_assets = configure_file(
  input: 'assets.hpp.in',
  output: 'assets.hpp',
  configuration: {
    'HTML': fs.read('page.html'),
    'CSS': fs.read('page.css'),
    'SCRIPT': fs.read('charts.js') + fs.read('table.js') + fs.read('page.js'),
  },
)
