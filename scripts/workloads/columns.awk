# Field splitting, associative arrays and substitution over a text file.
{
    for (i = 1; i <= NF; i++) if (!seen[$i]++) distinct++
    width[length($1)] += length($NF)
    vowels += gsub(/[aeiou]+/, "_")
}
/_t_.*s$/ { matches++ }
END {
    for (i = 2; i <= 9; i++) printf "%d ", width[i]
    print distinct, vowels, matches
}
