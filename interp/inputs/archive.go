package inputs

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
)

// archiveMember is an array in an .npz archive.
type archiveMember struct {
	file
	key string
}

func openZip(r io.Reader, size int64) (*zip.Reader, error) {
	readerAt, ok := r.(io.ReaderAt)
	if !ok {
		return nil, errors.New("an .npz archive must be a seekable file")
	}
	archive, err := zip.NewReader(readerAt, size)
	if archive == nil {
		return nil, fmt.Errorf("the .npz archive is truncated or damaged: %w", err)
	}
	return archive, nil
}

func listMembers(f file) ([]archiveMember, error) {
	archive, err := readFile(f, func(r io.Reader) (*zip.Reader, error) { return openZip(r, f.size) })
	if err != nil {
		return nil, err
	}
	var members []archiveMember
	for i, entry := range archive.File {
		if key, ok := strings.CutSuffix(entry.Name, ".npy"); ok {
			member := archiveMember{key: key}
			member.name = fmt.Sprintf("%s[%s]", f.name, key)
			member.size = int64(min(entry.UncompressedSize64, math.MaxInt64))
			member.open = func() (io.ReadCloser, error) { return openMember(f, i) }
			members = append(members, member)
		}
	}
	if len(members) == 0 {
		return nil, errors.New("the archive holds no .npy arrays")
	}
	return members, nil
}

func openMember(f file, index int) (io.ReadCloser, error) {
	archiveFile, err := f.open()
	if err != nil {
		return nil, err
	}
	archive, err := openZip(archiveFile, f.size)
	if err == nil && index >= len(archive.File) {
		err = errFileChanged
	}
	var content io.Reader
	if err == nil {
		content, err = archive.File[index].Open()
	}
	if err != nil {
		_ = archiveFile.Close()
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{content, archiveFile}, nil
}

// findTensor returns the index of the tensor that the member's key names, or -1. NumPy's key arr_K names tensor K.
func (m archiveMember) findTensor(specs []*tensorSpec) int {
	index := findTensor(specs, m.key)
	if index < 0 {
		index = findTensor(specs, strings.TrimPrefix(m.key, "arr_"))
	}
	return index
}

func (b *binder) newMemberSource(m archiveMember, spec *tensorSpec) (source, error) {
	s, err := b.newArraySource(m.file, spec)
	if err != nil {
		err = fmt.Errorf("array %q: %w", m.key, err)
	}
	return s, err
}

// newArchiveSource selects the archive's only array, or the one that is named after spec.
func (b *binder) newArchiveSource(f file, spec *tensorSpec) (source, error) {
	members, err := listMembers(f)
	if err != nil {
		return source{}, err
	}
	tensorIndex := slices.Index(b.specs, spec)
	memberIndex := slices.IndexFunc(members, func(m archiveMember) bool { return m.findTensor(b.specs) == tensorIndex })
	switch {
	case len(members) == 1:
		memberIndex = 0
	case memberIndex < 0:
		return source{}, b.newUnknownKeysError(members)
	case len(b.specs) == 1:
		b.addNote("%s: using array %q of %d", f.name, members[memberIndex].key, len(members))
	}
	return b.newMemberSource(members[memberIndex], spec)
}

// bindArchive binds each array to the input that it is named after.
func (b *binder) bindArchive(f inputFile) error {
	members, err := listMembers(f.file)
	if err != nil {
		return err
	}
	keysByTensor := map[int]string{}
	for _, m := range members {
		index := m.findTensor(b.specs)
		if index < 0 {
			b.skippedPaths = append(b.skippedPaths, m.name)
			continue
		}
		if otherKey, ok := keysByTensor[index]; ok {
			return fmt.Errorf("arrays %q and %q both name %v", otherKey, m.key, b.specs[index])
		}
		s, err := b.newMemberSource(m, b.specs[index])
		if err != nil {
			return err
		}
		keysByTensor[index] = m.key
		b.addSource(index, s, f)
	}
	if len(keysByTensor) == 0 {
		return b.newUnknownKeysError(members)
	}
	return nil
}

func (b *binder) newUnknownKeysError(members []archiveMember) error {
	keys := make([]string, len(members))
	for i, m := range members {
		keys[i] = m.key
	}
	return fmt.Errorf("the archive's arrays are named %s, but the model's %ss are %s", quoteNames(keys), b.specs[0].role, quoteTensorNames(b.specs))
}
