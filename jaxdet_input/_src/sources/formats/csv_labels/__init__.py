"""A CSV file has a row for each box, as in the tutorials of the TensorFlow Object Detection API.

Give the CSV files, or a folder that has them at most one level down. The records come in the order
in which their images first appear, and an example's `source_id` is its `filename`.

Examples:
    >>> from pathlib import Path
    >>> from PIL import Image
    >>> Path("pets/images").mkdir(parents=True)
    >>> Image.new("RGB", (200, 100)).save("pets/images/rex.jpg")
    >>> with open("pets/labels.csv", "w") as file:
    ...     print("filename,width,height,class,xmin,ymin,xmax,ymax,breed", file=file)
    ...     print("rex.jpg,200,100,dog,50,25,150,100,collie", file=file)
    >>> source = jdi.open_source("pets")
    >>> source.label_map.names, source[0].boxes.tolist()
    (('dog',), [[0.25, 0.25, 1.0, 0.75]])
    >>> source[0].object_extras["breed"].tolist()
    ['collie']

### The columns of a CSV file

The file is UTF-8, with commas, semicolons, tabs or vertical bars between its values. The header may
have any case and order, and other lines may stand above it.

| Content | Usual names |
|---|---|
| The image's file | `filename`, `image`, `image_path`, `file`, `path`, `image_id` |
| The class | `class`, `class_name`, `label`, `category`, `class_id` |
| The box in pixels, as corners | `xmin,ymin,xmax,ymax`, `x1,y1,x2,y2`, `left,top,right,bottom` |
| The box in pixels, with its size | `x,y,w,h` from the top left, or `cx,cy,w,h` from the centre |
| The image's size, optional | `width` and `height`, or `image_width` and `image_height` |
| The split, optional | `split`, `subset`, `set`, `partition` |
| A rotation in degrees, optional | `rotation`, which is read as in COCO |

The other columns become extras of the objects, as text. One that holds numbers can be declared in a
pipeline's `extras` as it is. A row with only a file name is an image without objects.

### Doubtful cases in CSV

- `width` and `height` are the box's size if no other columns give that.
- If no column is called like `class`, the class is in the only other column that is named like a
  kind, such as `cell_type`. Failing that, it is in the only other column, if that holds words.
  Otherwise the file is an error.
- Two image sizes for one file name are an error for that record.
- `1,080.5`, `1.080,5` and `1 080` are all read. `1,250` may have a decimal comma, and is an error
  for its record unless the image is too small for 1250.
- An `angle` has no fixed unit or meaning, and is not applied. Beside a box that is given with its
  size, it is an error. If it is in degrees about the box's centre, call the column `rotation`.
"""
