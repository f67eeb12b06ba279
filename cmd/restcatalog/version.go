package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
)

// version is set by scripts/dist. Other builds report the module's version.
var version string

type versionCommand struct {
	JSON bool `help:"Print JSON." env:"-"`
}

func (v versionCommand) Run() error {
	build, _ := debug.ReadBuildInfo() // always available in a module build
	format := "restcatalog %s (%s)\n"
	if v.JSON {
		format = `{"version": %q, "go": %q}` + "\n"
	}
	_, err := fmt.Printf(format, cmp.Or(version, build.Main.Version), runtime.Version())
	return err
}
