"""The stages that have no weights."""

import torch
from torch import Tensor, nn

from bench.bevfusion.sizes import CAMERA_STRIDE, HEAD_OUTPUTS, Sizes

NEAREST, FARTHEST = 1e-5, 1e5
UNIT_WEIGHT = 2048


def cell_numbers(cells: Tensor, grid: list[int]) -> Tensor:
    return (cells[..., 0] * grid[1] + cells[..., 1]) * grid[2] + cells[..., 2]


def cells_of(numbers: Tensor, grid: list[int]) -> Tensor:
    return torch.stack([numbers // (grid[1] * grid[2]), numbers // grid[2] % grid[1], numbers % grid[2]], -1)


def inverse(matrices: Tensor) -> Tensor:
    return matrices[:, :3, :3].cpu().inverse().to(matrices.device)


class Sensors(nn.Module):
    """Its buffers stay float32."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.settings, self.view = sizes.settings, sizes.view
        for name, value in vars(self.settings).items():
            if name not in ("cameras", "classes"):
                self.register_buffer(name, torch.tensor(value, dtype=torch.float32))
        self.register_buffer("voxel_cells", torch.tensor(self.settings.voxel_cells))
        # Where each pixel's centre lies in the image.
        centres = [
            (torch.arange(count, dtype=torch.float64) + crop + 0.5) / self.image_scale.double()
            for count, crop in zip(self.view, self.settings.image_crop, strict=True)
        ]
        self.register_buffer("centres", torch.stack(torch.meshgrid(*centres, indexing="xy"), -1))
        self.register_buffer("places", (2 * self.centres / self.image_size - 1).float())

    def voxelize(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The mean of each voxel's first points, and its cell [V, 3]. The cells are sorted."""
        grid = self.settings.lidar_grid
        cells = ((points[:, :3] - self.point_minimum) / self.voxel_size).floor()
        kept = (((cells >= 0) & (cells < self.voxel_cells)).all(1) & points.isfinite().all(1)).nonzero()[:, 0]
        numbers, order = cell_numbers(cells[kept].long(), grid).sort(stable=True)
        numbers, counts = numbers.unique_consecutive(return_counts=True)
        ranks = torch.arange(self.settings.points_per_voxel, device=points.device)
        used = ranks < counts[:, None]
        members = points[kept[order]][((counts.cumsum(0) - counts)[:, None] + ranks) * used]
        return (members * used[..., None]).sum(1) / used.sum(1, keepdim=True), cells_of(numbers, grid)

    def resize(self, images: Tensor) -> Tensor:
        """Bilinear, with fixed-point weights."""
        last = (self.image_size - 1).long()
        steps = ((self.centres - 0.5) * UNIT_WEIGHT).round().long().clamp(min=0).minimum(last * UNIT_WEIGHT)
        first, share = steps // UNIT_WEIGHT, steps % UNIT_WEIGHT
        taps = (first, UNIT_WEIGHT - share), ((first + 1).minimum(last), share)
        total: Tensor = sum(
            images[:, y[..., 1], x[..., 0]] * wx[..., :1] * wy[..., 1:] for x, wx in taps for y, wy in taps
        )
        return ((total + UNIT_WEIGHT**2 // 2) // UNIT_WEIGHT**2).permute(0, 3, 1, 2).contiguous()

    def preprocess(self, images: Tensor, exact: bool) -> Tensor:
        """PyTorch's own sampling is quicker, and within one level."""
        if exact:
            view = self.resize(images)
        else:
            places = self.places.expand(len(images), -1, -1, -1)
            view = nn.functional.grid_sample(images.permute(0, 3, 1, 2).float(), places, "bilinear", "border", False)
        return ((view / 255 - self.image_mean[:, None, None]) / self.image_std[:, None, None])[None]

    def depth(self, points: Tensor, lidar2image: Tensor, resize: Tensor) -> Tensor:
        """The nearest point wins a pixel."""
        (width, height), cameras = self.view, len(resize)

        def apply(rows: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
            return rows[..., 0:1] * x + rows[..., 1:2] * y + rows[..., 2:3] * z + rows[..., 3:4]

        a, b, c = apply(lidar2image[:, :3], *points[:, :3].T).split(1, 1)
        distance = c.clamp(NEAREST, FARTHEST)
        u, v = apply(resize[:, :2], a / distance, b / distance, distance).unbind(1)
        seen = (u >= 0) & (u < width) & (v >= 0) & (v < height)
        # The unseen write infinity, each to a pixel of its own so that they do not queue.
        spread = torch.arange(len(points), device=points.device) % (height * width)
        pixels = torch.where(seen, v.long() * width + u.long(), spread)
        image = points.new_full((cameras, height * width), torch.inf)
        image.scatter_reduce_(1, pixels, distance[:, 0].masked_fill(~seen, torch.inf), "amin")
        return image.nan_to_num(posinf=0).view(1, cameras, 1, height, width)

    def frustum(self, camera2lidar: Tensor, intrinsics: Tensor, resize: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The kept samples in the order of their cells, their pixels, and where each cell's samples begin."""
        pose, lens, resize = (matrix.double() for matrix in (camera2lidar, intrinsics, resize))
        like = {"dtype": torch.float64, "device": pose.device}
        u, v = (torch.linspace(0, side - 1, side // CAMERA_STRIDE, **like) for side in self.view)
        d = self.depth_minimum + self.depth_step * torch.arange(self.settings.depth_bins, **like)
        samples = torch.stack(torch.meshgrid(d, v, u, indexing="ij")[::-1]).flatten(1)
        u, v, d = (inverse(resize) @ (samples - resize[:, :3, 3:])).unbind(1)
        places = pose[:, :3, :3] @ inverse(lens) @ torch.stack([u * d, v * d, d], 1) + pose[:, :3, 3:]
        cells = ((places.transpose(1, 2).flatten(0, 1) - self.pool_minimum) / self.pool_cell_size).trunc().long()
        grid = self.settings.pool_cells
        kept = ((cells >= 0) & (cells < cells.new_tensor(grid))).all(1).nonzero()[:, 0]
        numbers, order = cell_numbers(cells[kept], grid).sort(stable=True)
        kept, per_camera = kept[order], samples.shape[1]
        area = per_camera // self.settings.depth_bins
        begins = torch.searchsorted(numbers, torch.arange(grid[0] * grid[1], device=pose.device))
        return kept, kept // per_camera * area + kept % area, begins

    def pool(self, features: Tensor, weights: Tensor, frustum: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        samples, pixels, begins = frustum
        sums = nn.functional.embedding_bag(
            pixels, features.flatten(0, 2), begins, mode="sum", per_sample_weights=weights.flatten()[samples]
        )
        return sums.view(1, *self.settings.pool_cells[:2], -1).permute(0, 3, 1, 2)

    def decode(self, head: dict[str, Tensor]) -> Tensor:
        """A row for each proposal: x, y, z, width, length, height, vx, vy, yaw, score, label, and 1 if it is kept."""
        score, rot, dim, reg, height, vel = (head[name][0].float() for name in HEAD_OUTPUTS)
        confidence, label = score.max(0, keepdim=True)
        size = dim.exp()
        middle = reg * self.head_stride * self.voxel_size[:2, None] + self.point_minimum[:2, None]
        place = torch.cat([middle, height - size[2] / 2])
        inside = ((place >= self.box_minimum[:, None]) & (place <= self.box_maximum[:, None])).all(0)
        kept = inside & (confidence >= self.confidence)
        return torch.cat([place, size, vel, torch.atan2(rot[:1], rot[1:]), confidence, label, kept]).T
