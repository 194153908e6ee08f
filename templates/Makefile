# Written by mkgen. It remains valid when the project changes, and need not be regenerated.
# `make help` lists the goals. Put custom rules in local.mk.

MKGEN ?= mkgen
# A path that contains a space is split into words, and the first word is not a file.
mkgen_path = $(if $(wildcard $(firstword $(MAKEFILE_LIST))),$1,$(strip $(MAKEFILE_LIST)))
MKGEN_FILE := $(call mkgen_path,$(lastword $(MAKEFILE_LIST)))
override MKGEN_TOP := $(call mkgen_path,$(firstword $(MAKEFILE_LIST)))
MKGEN_GRAPH := @GRAPH@

ifndef MKGEN_MARKS
# ---- Top-level goals. All share one recipe, which starts the executor and a second make
# ---- that reads the marker rules at the end of this file.

# These variables are read from the command line only: CI systems export an unrelated TARGET.
mkgen_given = $(if $(filter command line,$(origin $1)),$(value $1))
mkgen_word = '$(subst ','\'',$1)'
# A make that is started by this project's make or just inherits the target and the vars.
mkgen_parent := $(if $(subst |$(CURDIR)|,,|$(value MKGEN_DIRECTORY)|),,yes)
mkgen_inherited = $(if $(and $(mkgen_parent),$(filter-out command line,$(origin $1))),$(value MKGEN_$1))
override MKGEN_TARGET := $(call mkgen_given,TARGET)$(call mkgen_inherited,TARGET)
override MKGEN_VARS := $(call mkgen_given,VARS)$(call mkgen_inherited,VARS)
override MKGEN_SELECT := $(call mkgen_given,SELECT)
override MKGEN_EXCLUDE := $(call mkgen_given,EXCLUDE)
override MKGEN_FULL_REFRESH := $(call mkgen_given,FULL_REFRESH)
override MKGEN_GOALS := $(MAKECMDGOALS)
export MKGEN_TARGET MKGEN_VARS MKGEN_SELECT MKGEN_EXCLUDE MKGEN_FULL_REFRESH MKGEN_GOALS
override MKGEN_DIRECTORY := $(CURDIR)
override MKGEN_START_DIRECTORY := $(value PWD)
override MKGEN_USER_FILES = $(MAKEFILE_LIST)
override MKGEN_FILE_TARGET = $(if $(filter file override,$(firstword $(origin TARGET))),$(TARGET))
override MKGEN_GIVEN := $(foreach name,$(.VARIABLES),$(if $(filter command,$(origin $(name))),$(name)))
export MKGEN_FILE MKGEN_GRAPH MKGEN_TOP MKGEN_DIRECTORY MKGEN_START_DIRECTORY
export MKGEN_GIVEN MKGEN_USER_FILES MKGEN_FILE_TARGET
$(foreach name,VARS SELECT EXCLUDE,$(if $(call mkgen_given,$(name)),$(eval unexport $(name))))

ifeq ($(.DEFAULT_GOAL),)
.DEFAULT_GOAL := all
endif
include $(wildcard local.mk)

# Custom rules may open the database, so they run after the executor has closed it.
.NOTPARALLEL:
# The partial output of a failed rule would count as up to date.
.DELETE_ON_ERROR:
.PHONY: mkgen-run mkgen-always all test docs help clean
mkgen_needs = $(if $(MKGEN_LIST),$(info mkgen needs $(notdir $@)))

all test: mkgen-run
all test: ; +$(mkgen_needs)

docs help clean:
	@exec $(MKGEN) forward $@

# `report` and `watch` are pattern rules, so a custom rule with the same name overrides them.
ifneq ($(filter report,$(MAKECMDGOALS)),)
%eport: mkgen-always ; @exec $(MKGEN) forward report
endif
ifneq ($(filter watch,$(MAKECMDGOALS)),)
%atch: mkgen-always ; @exec $(MKGEN) forward watch
endif

mkgen-run:
ifndef MKGEN_LIST
	+@exec $(MKGEN) supervise --protocol @PROTOCOL@ --parent $$PPID -- $(MAKE)
endif

ifeq ($(strip $(MAKEFILE_LIST)),$(MKGEN_FILE))
# Any other goal is a node's name, even one that is newer than this file.
override MKGEN_TOP :=
MKGEN_NAMES := $(filter-out all test docs report watch help clean,$(MAKECMDGOALS))
MKGEN_NAMES := $(subst %,\%,$(subst :,\:,$(sort $(MKGEN_NAMES))))
.PHONY: $(MKGEN_NAMES)
$(MKGEN_NAMES): mkgen-run ;
else
# Custom rules can depend on a model. Its stamp file is updated only when its data changes.
MKGEN_NAMES := $(shell $(MKGEN) names \
  --target=$(call mkgen_word,$(MKGEN_TARGET)) --vars=$(call mkgen_word,$(MKGEN_VARS)))
.SECONDARY: $(MKGEN_NAMES) mkgen-none
$(MKGEN_NAMES): %: target/mkgen/stamps/%
$(filter-out $(wildcard $(MKGEN_NAMES)),$(MKGEN_NAMES)): ;
# If a directory has the same name as a model, make uses the directory's mtime for the model.
$(wildcard $(MKGEN_NAMES)): ; @touch -c $@
$(addprefix target/mkgen/stamps/,$(MKGEN_NAMES)): mkgen-run ; +$(mkgen_needs)
endif

# While mkgen lists the prerequisites of custom rules, their `+` lines must not run either.
ifdef MKGEN_LIST
override SHELL := true
endif

else
# ---- The graph. Each marker represents a node and the tests that read only that node. Its recipe
# ---- sends a request to the executor, which runs the node only if an input's content has changed.

M := $(MKGEN_MARKS)
run = @@RECIPE@ $(@F)

@RULES@
endif
