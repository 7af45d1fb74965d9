version: 1
comparisons:
  - {type: string, column: name, method: jaro_winkler, clean: text, cuts: [0.9]}
  - {type: string, column: name, method: levenshtein, label: spelling, edits: [2]}
  - {type: date, column: born, days: 30, format: '%Y-%m-%d'}
  - {type: exact, column: town, placeholders: [néant, '00000']}
  - {type: numeric, column: income, method: gauss, scale: 0.25, relative: true, cuts: [0.5]}
  - {type: geo, column: lat, longitude: lon, method: linear, placeholders: [0], offset: 0.1, cuts: [0.5]}
  - {type: set, column: tags, method: dice, separator: ;, cuts: [0.5]}
  - {type: custom, column: code, function: eq}
blocking:
  - {type: block, keys: [town, {column: name, word: -1, first: 3}], max_size: 1000}
  - {type: sorted_neighbourhood, key: born, window: 5}
  - {type: nearest, key: {column: name, clean: case, last: 4}, k: 2}
# Left out:
#   notes: long text
