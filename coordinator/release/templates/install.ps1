# Installs Potluck's agent for this user, joins a federation, and keeps the agent running:
#   powershell -ExecutionPolicy Bypass -File THIS_FILE [options of `edge-agent join`, such as --name attic]
# It needs no administrator, and can be run again. `edge-agent uninstall` removes all of it.
# The invite below is a secret: do not pass this file on.
Set-StrictMode -Version 3
$ErrorActionPreference = 'Stop'
$ProgressPreference = 'SilentlyContinue' # its bar makes downloads many times slower

$coordinator = @COORDINATOR@
$invite = @INVITE@
$coordinatorKey = @PIN@
$wheel = @WHEEL@
$wheelSha256 = @WHEEL_SHA256@
$wheelRequest = @REQUEST@
$python = @PYTHON@
$uvVersion = @UV_VERSION@
$uvSha256 = @UV_WINDOWS@

$fetch = @'
@FETCH@
'@

function Get-Setting([string] $Name, [string] $Default) {
    $value = [Environment]::GetEnvironmentVariable($Name)
    if ($value) { $value } else { $Default }
}

function Initialize-Folder {
    if (-not $env:LOCALAPPDATA) { throw 'this file is for Windows. Ask the owner for a .sh file.' }
    if ((Get-Setting PROCESSOR_ARCHITEW6432 $env:PROCESSOR_ARCHITECTURE) -ne 'AMD64') {
        throw 'the agent needs 64-bit Windows on an Intel or AMD processor.'
    }
    $wanted = Get-Setting POTLUCK_INSTALL_DIR ([IO.Path]::Combine($env:LOCALAPPDATA, 'potluck', 'program'))
    $folder = $ExecutionContext.SessionState.Path.GetUnresolvedProviderPathFromPSPath($wanted)
    $marker = [IO.Path]::Combine($folder, '.potluck')
    $null = [IO.Directory]::CreateDirectory($folder)
    if (-not [IO.File]::Exists($marker) -and [IO.Directory]::GetFileSystemEntries($folder).Length) {
        throw "$folder holds other files. Name a new folder in POTLUCK_INSTALL_DIR."
    }
    [IO.File]::WriteAllText($marker, '')
    $folder
}

function Get-Uv([string] $Setup) {
    $release = Get-Setting UV_DOWNLOAD_URL "https://github.com/astral-sh/uv/releases/download/$uvVersion"
    $url = "$release/uv-x86_64-pc-windows-msvc.zip"
    $archive = [IO.Path]::Combine($Setup, 'uv.zip')
    $unpacked = [IO.Path]::Combine($Setup, 'uv')
    try {
        [IO.File]::WriteAllBytes($archive, (Invoke-WebRequest -UseBasicParsing -Uri $url).RawContentStream.ToArray())
    } catch {
        throw "cannot download ${url}: $($_.Exception.Message) Check the network, and run this file again."
    }
    if ((Get-FileHash -Algorithm SHA256 -LiteralPath $archive).Hash -ne (Get-Setting POTLUCK_UV_SHA256 $uvSha256)) {
        throw "what came from $url does not have the hash in this file, so it was not run. Try another network."
    }
    if ([IO.Directory]::Exists($unpacked)) { [IO.Directory]::Delete($unpacked, $true) }
    Add-Type -AssemblyName System.IO.Compression.FileSystem
    [IO.Compression.ZipFile]::ExtractToDirectory($archive, $unpacked)
    [IO.Path]::Combine($unpacked, 'uv.exe')
}

$status = 1
$before = @{}
try {
    $folder = Initialize-Folder
    $setup = [IO.Directory]::CreateDirectory([IO.Path]::Combine($folder, 'setup')).FullName
    Write-Output "Getting uv $uvVersion and Python, into $folder"
    $uv = Get-Uv $setup
    $program = [IO.Path]::Combine($setup, 'fetch.py')
    [IO.File]::WriteAllText($program, $fetch)
    # Secrets go in variables, because a command line may be logged.
    $variables = @{
        POTLUCK_COORDINATOR   = $coordinator
        POTLUCK_INVITE        = $invite
        _POTLUCK_WHEEL        = "$wheel $wheelSha256 $coordinatorKey $wheelRequest"
        GRPC_VERBOSITY        = 'NONE'
        UV_CREDENTIALS_DIR    = Get-Setting UV_CREDENTIALS_DIR $setup
        UV_PYTHON_INSTALL_DIR = [IO.Path]::Combine($folder, 'python')
        UV_PYTHON_PREFERENCE  = if ($env:POTLUCK_PYTHON) { 'system' } else { 'only-managed' }
    }
    foreach ($name in $variables.Keys) {
        $before[$name] = [Environment]::GetEnvironmentVariable($name)
        [Environment]::SetEnvironmentVariable($name, $variables[$name])
    }
    # At a prompt, PowerShell makes a list of cuda:0,cuda:1.
    $options = @($args | ForEach-Object { $_ -join ',' })
    $ErrorActionPreference = 'Continue' # or Windows PowerShell may take a line of progress for a failure
    & $uv run --quiet --no-config --no-project --isolated --no-build --cache-dir ([IO.Path]::Combine($setup, 'cache')) `
        --python (Get-Setting POTLUCK_PYTHON $python) `
        --with grpcio --with protobuf --with cryptography --with packaging --with filelock `
        python -I -W ignore $program @options
    $status = $LASTEXITCODE
    if ($status -eq 0) {
        Remove-Item -LiteralPath $setup -Recurse -Force -ErrorAction SilentlyContinue
    } else {
        [Console]::Error.WriteLine("To try again, run this file again. What it has fetched is in $folder")
    }
} catch {
    [Console]::Error.WriteLine("error: $($_.Exception.Message)")
} finally {
    foreach ($name in $before.Keys) {
        if ($before[$name]) { Set-Item "Env:$name" $before[$name] } else { Remove-Item "Env:$name" }
    }
}
# "Run with PowerShell" closes its window at the end, with all that it said.
if ([Environment]::CommandLine -like '*Set-ExecutionPolicy -Scope Process Bypass*') { $null = Read-Host 'Press Enter to close' }
exit $status
