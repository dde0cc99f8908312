[range(120000) | {id: ., tag: "tag-\(. * 7919 % 503)", size: (. * 31 % 1000)}]
| group_by(.tag)
| map({tag: .[0].tag, total: (map(.size) | add)})
| sort_by(-.total, .tag)[:5]
