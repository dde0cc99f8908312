<?php
// Arrays, strings, closures and sorting.
$totals = [];
for ($order = 0; $order < 1500000; $order++) {
    $name = 'item-' . ($order * 7919 % 20011);
    $totals[$name] = ($totals[$name] ?? 0) + strlen(str_replace('1', 'one', $name)) * ($order % 13);
}
for ($round = 0; $round < 10; $round++) {
    $copy = $totals;
    uksort($copy, fn($a, $b) => [$totals[$b] % (97 + $round), $a] <=> [$totals[$a] % (97 + $round), $b]);
    echo md5(serialize($copy)), "\n";
}
