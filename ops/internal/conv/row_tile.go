package conv

// LocateRowTile returns the output pixels of the row tile to which item belongs, and the first item of the next row tile.
func (p *Plan) LocateRowTile(item int) (firstPixel, pixelCount, endItem int) {
	c, tileIndex := &p.params, item/p.channelTileCount
	firstRow := tileIndex % p.rowTileCount * p.tileHeight
	firstPixel = (tileIndex/p.rowTileCount*c.Y.OutputSize + firstRow) * c.X.OutputSize
	return firstPixel, min(p.tileHeight, c.Y.OutputSize-firstRow) * c.X.OutputSize, (tileIndex + 1) * p.channelTileCount
}
