# Regular expressions, hashes and sorting over a text file.
use strict;
use warnings;

my (%count, $doubles, $length);
while (my $line = <>) {
    $count{$_}++ for split ' ', $line;
    $doubles++ while $line =~ /(\w)\1/g;
    $line =~ s/\b(e\w+)/\u$1/g;
    $length += length $line;
}
my @common = sort { $count{$b} <=> $count{$a} or $a cmp $b } keys %count;
print "@common[0 .. 4] $doubles $length\n";
