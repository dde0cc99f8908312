# Compiles unit.c thirty times over, links the objects and runs the result.
OUT := $(shell mktemp -d)
OBJECTS := $(patsubst %,$(OUT)/%.o,$(shell seq 30))

run: $(OBJECTS)
	gcc $^ -o $(OUT)/program
	$(OUT)/program
	rm -r $(OUT)

$(OUT)/%.o: unit.c
	gcc -O1 -DUNIT=$* -c $< -o $@
