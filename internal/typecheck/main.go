// Command typecheck type-checks the module's packages for each GOOS/GOARCH argument. That takes seconds, where compiling
// them and the standard library takes minutes.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// listedPackage holds the fields of `go list` that type-checking needs.
type listedPackage struct {
	ImportPath, Dir string
	GoFiles         []string
	// ImportMap holds the imports that resolve to a vendored package.
	ImportMap map[string]string
	DepOnly   bool
}

// importer resolves the imports of one package to packages that are already checked.
type importer struct {
	checked   map[string]*types.Package
	importMap map[string]string
}

// Import implements types.Importer.
func (i importer) Import(path string) (*types.Package, error) {
	if vendoredPath, ok := i.importMap[path]; ok {
		path = vendoredPath
	}
	if imported := i.checked[path]; imported != nil {
		return imported, nil
	}
	return nil, fmt.Errorf("package %s is not listed", path)
}

// checkPlatform returns the first type error in a package of the module or in the declarations of a dependency.
func checkPlatform(ctx context.Context, goos, goarch string) error {
	list := exec.CommandContext(ctx, "go", "list", "-deps", "-json=ImportPath,Dir,GoFiles,ImportMap,DepOnly", "./...")
	list.Env = append(os.Environ(), "GOOS="+goos, "GOARCH="+goarch, "CGO_ENABLED=0")
	list.Stderr = os.Stderr
	output, err := list.Output()
	if err != nil {
		return err
	}
	fileSet := token.NewFileSet()
	checked := map[string]*types.Package{"unsafe": types.Unsafe}
	// Each package is listed after its dependencies.
	for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
		var listed listedPackage
		if err := decoder.Decode(&listed); err != nil {
			return err
		}
		if listed.ImportPath == "unsafe" {
			continue
		}
		files := make([]*ast.File, len(listed.GoFiles))
		for i, name := range listed.GoFiles {
			if files[i], err = parser.ParseFile(fileSet, filepath.Join(listed.Dir, name), nil, parser.SkipObjectResolution); err != nil {
				return err
			}
		}
		config := types.Config{
			Importer:         importer{checked: checked, importMap: listed.ImportMap},
			IgnoreFuncBodies: listed.DepOnly,
			Sizes:            types.SizesFor("gc", goarch),
		}
		if checked[listed.ImportPath], err = config.Check(listed.ImportPath, fileSet, files, nil); err != nil {
			return err
		}
	}
	return nil
}

func main() {
	log.SetFlags(0)
	for _, platform := range os.Args[1:] {
		goos, goarch, ok := strings.Cut(platform, "/")
		err := errors.New("expected GOOS/GOARCH")
		if ok {
			err = checkPlatform(context.Background(), goos, goarch)
		}
		if err != nil {
			log.Fatalf("%s: %v", platform, err)
		}
	}
}
