#!/bin/bash
# Makes a git repository with a merge, packs it, clones it and prints its history.
set -e
export GIT_{AUTHOR,COMMITTER}_{NAME=Tester,EMAIL=tester@example.org,DATE=2020-01-01T00:00:00Z}
git init --quiet --initial-branch=main first
cd first
seq 500 >numbers
git add numbers
git commit --quiet --message 'Count'
git checkout --quiet -b side
sed -i 's/^7/seven/' numbers
git commit --quiet --all --message 'Spell'
git checkout --quiet main
seq 501 510 >>numbers
git commit --quiet --all --message 'Count on'
git merge --quiet --no-edit side
git clone --quiet --no-local . ../second
git -C ../second log --graph --stat
