"""One reader for each family of file formats; `bcimtl.data.reading` chooses among them."""
