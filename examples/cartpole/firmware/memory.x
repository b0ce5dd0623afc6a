/* Arm's MPS2 board with a Cortex-M4F, as QEMU has it under the name mps2-an386. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 4M
  RAM : ORIGIN = 0x20000000, LENGTH = 1M
}
