-- One row per kind of GPU whose specifications Tracker ships.
-- gpu: its name. A driver's or a cloud's spelling is matched to it.
-- family: GPUs of one family have the same chip, and `tracker estimate` learns from them together.
-- memory_gib: about what the driver reports, in GiB; a little under the nominal size.
-- peak_tflops: dense 16-bit matrix arithmetic, without sparsity, in TFLOP/s.
-- memory_gb_per_s: memory bandwidth, in GB/s.
-- link_gb_per_s: bandwidth to the other GPUs of a machine in one direction, in GB/s.
-- network_gbps: its share of the network, assumed where no machine type says, in gigabits per second.
-- source: the maker's page for its rates. Makers state rates with sparsity and links in both directions, which are halved here.
select
    gpu,
    family,
    memory_gib::double as memory_gib,
    peak_tflops::double as peak_tflops,
    memory_gb_per_s::double as memory_gb_per_s,
    link_gb_per_s::double as link_gb_per_s,
    network_gbps::double as network_gbps,
    'https://www.' || page as source
from (values
    ('V100-16GB', 'V100', 15.8, 125, 900, 150, 12.5, 'nvidia.com/en-us/data-center/v100/'),
    ('V100-32GB', 'V100', 31.7, 125, 900, 150, 50, 'nvidia.com/en-us/data-center/v100/'),
    ('T4', 'T4', 14.6, 65, 320, 16, 12.5, 'nvidia.com/en-us/data-center/tesla-t4/'),
    ('A10', 'A10', 22, 125, 600, 32, 12.5, 'nvidia.com/en-us/data-center/products/a10-gpu/'),
    ('A40', 'A40', 44.4, 149.7, 696, 32, 25, 'nvidia.com/en-us/data-center/a40/'),
    ('A6000', 'A40', 47.5, 154.85, 768, 32, 25, 'nvidia.com/en-us/design-visualization/rtx-a6000/'),
    ('A100-40GB', 'A100', 39.4, 312, 1555, 300, 200, 'nvidia.com/en-us/data-center/a100/'),
    ('A100-80GB', 'A100', 79.2, 312, 2039, 300, 200, 'nvidia.com/en-us/data-center/a100/'),
    ('A100-PCIe-40GB', 'A100', 39.4, 312, 1555, 32, 25, 'nvidia.com/en-us/data-center/a100/'),
    ('A100-PCIe-80GB', 'A100', 79.2, 312, 1935, 32, 25, 'nvidia.com/en-us/data-center/a100/'),
    ('L4', 'L4', 22, 121, 300, 32, 12.5, 'nvidia.com/en-us/data-center/l4/'),
    ('L40S', 'L40S', 44.4, 362, 864, 32, 50, 'nvidia.com/en-us/data-center/l40s/'),
    ('H100-80GB', 'H100', 79.2, 989, 3350, 450, 400, 'nvidia.com/en-us/data-center/h100/'),
    ('H100-PCIe', 'H100', 79.2, 756, 2000, 64, 50, 'nvidia.com/en-us/data-center/h100/'),
    ('H100-NVL', 'H100', 93.1, 835, 3900, 64, 50, 'nvidia.com/en-us/data-center/h100/'),
    ('H200', 'H100', 139.8, 989, 4800, 450, 400, 'nvidia.com/en-us/data-center/h200/'),
    ('GH200', 'H100', 94.5, 989, 4000, 450, 200, 'nvidia.com/en-us/data-center/grace-hopper-superchip/'),
    ('B200', 'B200', 178.4, 2250, 8000, 900, 400, 'nvidia.com/en-us/data-center/hgx/'),
    ('B300', 'B200', 267.7, 2250, 8000, 900, 800, 'nvidia.com/en-us/data-center/hgx/'),
    ('GB200', 'B200', 184, 2500, 8000, 900, 400, 'nvidia.com/en-us/data-center/dgx-gb200/'),
    -- A program sees each half of an MI250X as one GPU.
    ('MI250X', 'MI250X', 64, 191.5, 1638, 100, 100, 'amd.com/en/products/accelerators/instinct/mi200/mi250x.html'),
    ('MI300X', 'MI300X', 192, 1307, 5300, 448, 400, 'amd.com/en/products/accelerators/instinct/mi300/mi300x.html'),
    ('MI325X', 'MI300X', 256, 1307, 6000, 448, 400, 'amd.com/en/products/accelerators/instinct/mi300/mi325x.html')
) as shipped(gpu, family, memory_gib, peak_tflops, memory_gb_per_s, link_gb_per_s, network_gbps, page)
